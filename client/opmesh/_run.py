"""One run of a graph: names what is asked for, sends the feeds, and shapes the answer like the question."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opmesh import _codec, _nest, _wire
from opmesh._builder import Operation, Tensor
from opmesh._codec import Packed
from opmesh._connection import Connection, grpc_timeout, warn
from opmesh._errors import Error, invalid
from opmesh._inputs import LoadedGraph
from opmesh.proto import TensorProto
from opmesh.v1.coordinator_pb2 import RunRequest


class Run:
    def __init__(self, graph: LoadedGraph, fetches: Any, feeds: Mapping[Any, Any] | None, targets: Any) -> None:
        self._fetches = fetches
        wanted = [] if fetches is None else _nest.flatten(fetches)
        self._is_tensor = [not isinstance(item, Operation) for item in wanted]
        operations = [item for item in wanted if isinstance(item, Operation)]
        self._names = RunRequest(
            fetches=[graph.name_of(item) for item in wanted if not isinstance(item, Operation)],
            targets=[graph.name_of(item) for item in (*operations, *_nest.flatten(targets or ()))],
        )
        if not isinstance(feeds, Mapping | None):
            raise invalid(f"the feeds are a {type(feeds).__name__}", "give a dict from tensors to values")
        self._feeds = [_pack_feed(graph, key, value) for key, value in (feeds or {}).items()]
        self.graph_id = ""

    def send(self, connection: Connection, request: RunRequest, timeout: float | None) -> Any:
        """`request` says which graph or session to run."""
        request.MergeFrom(self._names)
        with connection.calling("the run", timeout):
            responses = connection.stub.RunChunked(
                _wire.to_messages(request, self._feeds, "feeds"), grpc_timeout(timeout)
            )
            try:
                head = next(responses)
                tensors = iter(_wire.from_messages(head, responses))
            finally:
                responses.cancel()  # So that Ctrl-C stops the work as well as the wait.
        warn(head.warnings)
        self.graph_id = head.graph_id
        values = [_codec.unpack(next(tensors))[()] if is_tensor else None for is_tensor in self._is_tensor]
        return None if self._fetches is None else _nest.pack(self._fetches, values)


def _pack_feed(graph: LoadedGraph, key: object, value: object) -> Packed:
    name = graph.name_of(key)
    try:
        if hasattr(value, "tensor_content") and hasattr(
            value, "SerializeToString"
        ):  # A TensorProto, ours or TensorFlow's.
            return Packed(TensorProto.FromString(value.SerializeToString()), name=name)
        dtype = None
        if not hasattr(value, "__array__"):
            dtype = key.dtype if isinstance(key, Tensor) else graph.declared_dtypes.get(name.partition(":")[0])
        return _codec.pack(_codec.as_array(value, dtype), name)
    except Error as error:
        raise Error(error.code, f"cannot feed '{name}': {error.cause}", error.remedy) from None
