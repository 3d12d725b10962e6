"""Real coordinator and worker processes, for tests that start, stop and kill them one by one."""

import socket
import subprocess
import sys
import time

import psutil


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def are_idle(pids):
    def used():
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    before = used()
    time.sleep(0.5)
    return used() - before < 0.05


class Processes:
    def __init__(self, **streams):
        self.address, self._started, self._streams = free_address(), [], streams

    def coordinator(self, *flags, **options):
        return self._start("coordinator", "--listen", self.address, *flags, **options)

    def worker(self, *flags, **options):
        return self._start("worker", "--coordinator", self.address, *flags, **options)

    def _start(self, *arguments, **options):
        self._started.append(subprocess.Popen([sys.executable, "-m", "opmesh_server", *arguments], **options))
        return self._started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._started:
            process.kill()
            process.wait()
