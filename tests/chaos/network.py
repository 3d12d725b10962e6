"""Where the processes of a chaos run live: each worker on a host of its own if possible, else all on loopback."""

import os
import shutil
import subprocess
import sys

from tests.support.processes import free_address

_MARK = "OPMESH_CHAOS_IS_ISOLATED"
_UNSHARE = ["unshare", "--net", "--mount"]


def enter():
    """Start this program again in a network of its own, from which nothing outside can be reached, if it may."""
    if _MARK in os.environ:
        return Bridge()
    if all(map(shutil.which, ("unshare", "ip", "bridge"))) and not subprocess.call([*_UNSHARE, "true"]):
        os.execvpe("unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], {**os.environ, _MARK: "1"})
    print("Cannot create network namespaces here, so there will be no partitions.")
    return Loopback()


class Loopback:
    can_partition = False

    def __init__(self):
        self.coordinator = free_address()

    def add_host(self, host):
        """The words to put before a command on it, and the address for that command to listen on."""
        return [], "127.0.0.1:0"


class Bridge:
    can_partition = True
    coordinator = "192.0.2.1:7470"

    def __init__(self):
        _run("mount -t tmpfs tmpfs /run", "ip link set lo up", "ip link add hub type bridge")
        _run("ip address add 192.0.2.1/24 dev hub", "ip link set hub address 02:00:00:00:00:01 up")

    def add_host(self, host):
        address = f"192.0.2.{host + 2}"
        _run(f"ip netns add h{host}", f"ip link add v{host} type veth peer name eth netns h{host}")
        _run(f"ip -n h{host} address add {address}/24 dev eth", f"ip -n h{host} link set eth up")
        _run(f"ip -n h{host} link set lo up", f"ip link set v{host} master hub up")
        return ["ip", "netns", "exec", f"h{host}"], f"{address}:0"

    def cut_off(self, host, is_cut):
        _run(f"ip link set v{host} {'nomaster' if is_cut else 'master hub'}")

    def separate(self, hosts, is_cut):
        """From one another, while each still reaches the coordinator."""
        _run(*(f"bridge link set dev v{host} isolated {'on' if is_cut else 'off'}" for host in hosts))


def _run(*commands):
    for command in commands:
        subprocess.run(command.split(), check=True)
