"""Runs a file of tests in a network that has only loopback, for programs that would probe addresses outside."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_MARK = "OPMESH_TESTS_ARE_ISOLATED"
# With process ids of its own too, whatever the tests start ends with them.
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The shell stays, as the first process, to reap orphans.
_INSIDE = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]

only_isolated = pytest.mark.skipif(_MARK not in os.environ, reason="these cases are run by `run_isolated`")


def run_isolated(cases, **environment):
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.call([*_UNSHARE, *_INSIDE, "true"]):
        pytest.skip("cannot make a network namespace, which needs Linux, root, unshare and ip")
    options = ["-x", "--durations=0", "--tb=short", "-p", "no:cacheprovider"]
    command = [*_UNSHARE, *_INSIDE, sys.executable, "-m", "pytest", *options, cases]
    root = Path(__file__).parents[2]
    assert subprocess.call(command, cwd=root, env={**os.environ, **environment, _MARK: "1"}) == 0
