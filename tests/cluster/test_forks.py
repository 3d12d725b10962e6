"""A client in a process that was forked from its own."""

import multiprocessing
import subprocess
import sys
from itertools import islice

import psutil
import pytest
from grpc import StatusCode

import opmesh
from opmesh import Dataset
from tests.support.processes import is_running, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_fork(function):
    """What it returns or raises there."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def report():
        try:
            theirs.send(function())
        except opmesh.Error as error:
            theirs.send(error)

    child = context.Process(target=report)
    child.start()
    theirs.close()
    outcome = ours.recv()
    child.join()
    return outcome


def test_child_reads_resumes_and_sees_errors(client):
    large = Dataset.range(2_000_000).batch(300_000)

    def read():
        stream = client.iterate(large)
        first = next(stream)
        total = first.sum() + sum(batch.sum() for batch in client.iterate(large, resume=stream.checkpoint()))
        stream.close()
        return total, list(stream), psutil.Process().children()

    assert in_fork(read) == (sum(range(2_000_000)), [], [])
    missing = in_fork(lambda: list(client.iterate(Dataset.text_lines("missing.txt"))))
    assert (missing.code, "missing.txt" in missing.cause) == (StatusCode.INVALID_ARGUMENT, True)
    late = in_fork(lambda: list(client.iterate(Dataset.range(1 << 60).filter(lambda x: x < 0), timeout=0.2)))
    assert late.code is StatusCode.DEADLINE_EXCEEDED


def test_stream_outlives_its_helper_but_the_helper_not_its_reader(client):
    def read():
        stream = client.iterate(Dataset.range(20_000_000).batch(100_000))
        firsts = [next(stream)[0]]
        psutil.Process().children()[0].kill()
        firsts += [batch[0] for batch in stream]
        kept.append(client.iterate(Dataset.range(1 << 60)))
        return firsts, psutil.Process().children()[0].pid

    kept = []
    firsts, helper = in_fork(read)
    assert firsts == [*range(0, 20_000_000, 100_000)]
    wait_until(lambda: not is_running(helper))


def test_all_else_says_why_it_cannot_work(client):
    one = opmesh.constant(1)
    with client.session(opmesh.Graph(one=one)) as session, client.iterate(Dataset.range(9)) as stream:
        for call in (
            lambda: client.run(one),
            lambda: client.session(opmesh.Graph(one=one)),
            lambda: session.run("one:0"),
            lambda: opmesh.connect(client.address),
            lambda: next(stream),
            client.workers,
            stream.checkpoint,
        ):
            error = in_fork(call)
            assert (error.code, "forked" in error.cause) == (StatusCode.FAILED_PRECONDITION, True)
        assert (session.run("one:0"), list(islice(stream, 2))) == (1, [0, 1])


PARENT = """
import gc, os, sys
import opmesh

if not os.fork():  # Before the first connection, so the child has no limits.
    sys.exit(int(opmesh.connect(sys.argv[1]).run(opmesh.constant(7))))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7

client = opmesh.connect(sys.argv[1])
session = client.session(opmesh.Graph(total=opmesh.Variable(0).assign_add(1)))
session.run(targets=["init"])
stream = client.iterate(opmesh.Dataset.range(20_000_000).batch(100_000))
for count, ending in enumerate(("close", "drop", "exit") * 2, 1):
    next(stream)
    if not os.fork():
        if ending == "close":
            stream.close(), session.close(), client.close()
        if ending == "drop":
            del stream, session, client
            gc.collect()
        sys.exit()
    assert os.wait()[1] == 0, ending
    assert session.run("total:0") == count, ending
assert sum(1 for _ in stream) == 194
"""


def test_parent_is_unharmed_however_its_child_ends(client, monkeypatch):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT")
    ended = subprocess.run([sys.executable, "-c", PARENT, client.address], capture_output=True, text=True, timeout=60)
    assert ended.returncode == 0, ended.stderr
    assert "fork() handlers" not in ended.stderr  # With them on, only some of the children would crash.
