"""A cluster of real processes, and the things that can happen to it."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

HOSTS = 3


class Cluster:
    def __init__(self, network, folder, log):
        self.network, self._folder, self._log = network, folder, log
        self._hosts = [network.add_host(host) for host in range(HOSTS)]
        self.coordinator = self._start([], "coordinator", "--listen", network.coordinator)
        self.workers = [self._start_worker(host) for host in range(HOSTS)]

    def faults(self):
        """With how often each should occur. Each is a context manager, whose exit mends what it broke."""
        common = {self.kill_worker: 20, self.drain_worker: 8, self.freeze_worker: 2, self.kill_coordinator: 7}
        return common | ({self.cut_off_worker: 2, self.separate_workers: 1} if self.network.can_partition else {})

    @contextmanager
    def kill_worker(self, host, number=signal.SIGKILL):
        self.workers[host].send_signal(number)
        self.workers[host].wait()
        yield
        self.workers[host] = self._start_worker(host)

    def drain_worker(self, host):
        return self.kill_worker(host, signal.SIGTERM)

    @contextmanager
    def freeze_worker(self, host):
        self.workers[host].send_signal(signal.SIGSTOP)
        yield
        self.workers[host].send_signal(signal.SIGCONT)

    @contextmanager
    def kill_coordinator(self, host):
        self.coordinator.kill()
        self.coordinator.wait()
        time.sleep(0.2)
        self.coordinator = self._start([], "coordinator", "--listen", self.network.coordinator)
        yield

    @contextmanager
    def cut_off_worker(self, host):
        self.network.cut_off(host, True)
        yield
        self.network.cut_off(host, False)

    @contextmanager
    def separate_workers(self, host):
        self.network.separate((host, (host + 1) % HOSTS), True)
        yield
        self.network.separate((host, (host + 1) % HOSTS), False)

    def close(self):
        for process in (*self.workers, self.coordinator):
            process.kill()
            process.wait()

    def _start_worker(self, host):
        prefix, listen = self._hosts[host]
        return self._start(prefix, "worker", "--coordinator", self.network.coordinator, "--listen", listen)

    def _start(self, prefix, *arguments):
        command = [*prefix, sys.executable, "-m", "opmesh_server", *arguments]
        return subprocess.Popen(command, cwd=self._folder, stderr=self._log)
