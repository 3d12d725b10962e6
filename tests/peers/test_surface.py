from tests.support.surface import assert_pinned, python_names


def test_the_extras():
    assert_pinned("extras", python_names("opmesh.torch", "opmesh_server.ray"))
