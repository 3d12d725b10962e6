"""gRPC does not survive a fork while it is in use. The child shares its parent's poller, and may crash or hang."""

from __future__ import annotations

import ctypes
import os
from weakref import WeakSet

from grpc import StatusCode

from opmesh._errors import Error

open_connections: WeakSet[object] = WeakSet()
call_holders: WeakSet[object] = WeakSet()
# How many forks lie between the process that imported this and the one that runs now.
depth = 0
is_grpc_usable = True


def require_grpc() -> None:
    if not is_grpc_usable:
        cause = "this process was forked while a client was open, and gRPC cannot be used after that"
        remedy = "use only that client's `iterate` here, or start the process by 'spawn', or fork before connecting"
        raise Error(StatusCode.FAILED_PRECONDITION, cause, remedy)


def _note_fork() -> None:
    global depth, is_grpc_usable
    depth += 1
    is_grpc_usable = is_grpc_usable and not open_connections
    # Never freed, not even at exit: gRPC would cancel the parent's calls, or abort on a lock of a thread that is gone.
    for inherited in (*open_connections, *call_holders):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_note_fork)
