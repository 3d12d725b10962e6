import pytest

import opmesh


@pytest.fixture(scope="session")
def client():
    """A cluster of two workers, shared by the tests that do it no harm."""
    with opmesh.local(workers=2) as client:
        yield client
