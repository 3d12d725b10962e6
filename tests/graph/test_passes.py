import opmesh
from opmesh.proto import GraphDef, NodeDef
from opmesh_server.graph.fingerprint import fingerprint
from opmesh_server.graph.graphdef import export_graph, import_graph, parse_graph
from opmesh_server.graph.model import Edge, Graph, Node
from opmesh_server.graph.passes import pipeline_result, prune
from tests.support.errors import fails


def graph_of(**inputs):
    return import_graph(GraphDef(node=[NodeDef(name=name, op="Op", input=own) for name, own in inputs.items()]))


def names(graph):
    return [node.name for node in graph]


def test_prune_orders_what_is_needed_and_stops_at_feeds():
    graph = graph_of(d=["c:1", "^b"], c=["a"], b=[], a=[], unused=["missing"])
    assert names(prune(graph, [Edge("d")], [], ())) == ["a", "c", "b", "d"]
    assert names(prune(graph, [Edge("d")], [], {Edge("c", 1)})) == ["b", "d"]


def test_fed_placeholder_satisfies_a_control_input():
    graph = Graph([Node("x", "Placeholder"), Node("y", "NoOp", control_inputs=("x",))])
    assert names(prune(graph, [], ["y"], {Edge("x")})) == ["y"]


def test_cycle_is_spelled_out():
    with fails("INVALID_ARGUMENT", "b -> c -> b"):
        prune(graph_of(a=["b"], b=["c"], c=["^b"]), [Edge("a")], [], ())


def test_unknown_names_suggest_the_closest():
    graph = graph_of(total=["weigths"], weights=[])
    with fails("INVALID_ARGUMENT", "Node 'total'", "'weigths'", "closest is 'weights'"):
        prune(graph, [Edge("total")], [], ())
    with fails("INVALID_ARGUMENT", "closest is 'total'"):
        prune(graph, [Edge("totl")], [], ())
    with fails("NOT_FOUND", "'nowhere'"):
        prune(graph, [], ["nowhere"], ())


def test_malformed_graphs():
    with fails("INVALID_ARGUMENT", "Node 'a'", "'b:first'"):
        graph_of(a=["b:first"])
    with fails("INVALID_ARGUMENT", "two nodes are named 'a'"):
        import_graph(GraphDef(node=[NodeDef(name="a")] * 2))
    with fails("INVALID_ARGUMENT", "truncated"):
        parse_graph(opmesh.Dataset.range(3).SerializeToString()[:-9])


def test_fingerprint_ignores_names_and_survives_export_but_sees_constants():
    def of(divisor, name):
        graph = parse_graph(opmesh.Dataset.range(9).filter(lambda x: x % divisor == 0, name=name).SerializeToString())
        exported = import_graph(export_graph(graph))
        assert fingerprint(graph, pipeline_result(graph)) == fingerprint(exported, pipeline_result(graph))
        return fingerprint(graph, pipeline_result(graph))

    assert of(2, "one") == of(2, "other") != of(3, "one")
