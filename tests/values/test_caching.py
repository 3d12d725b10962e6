import threading
from concurrent.futures import ThreadPoolExecutor

from opmesh_server.values.caching import cached_property


def test_threads_compute_side_by_side_and_agree_on_one_value():
    both_inside = threading.Barrier(2, timeout=30)

    class Holder:
        @cached_property
        def value(self):
            both_inside.wait()
            return object()

    holder = Holder()
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: holder.value, range(2))
    assert first is second is holder.value
