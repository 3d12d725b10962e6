from contextlib import contextmanager

import pytest

import opmesh


@contextmanager
def fails(code, *fragments):
    """Expects an `opmesh.Error` with the code of this name, whose message holds every fragment."""
    with pytest.raises(opmesh.Error) as caught:
        yield caught
    assert caught.value.code.name == code, str(caught.value)
    for fragment in fragments:
        assert fragment in str(caught.value)
