"""Damages good inputs at random, and checks that what reads them gives a result or a proper error."""

import os
import random
import resource
import signal
import sys
import traceback
from collections import Counter
from contextlib import contextmanager

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from opmesh import Error
from opmesh_server.values.limits import RECORD_BYTES, TENSOR_BYTES
from tests.support.limits import lowered

ROUNDS = int(os.environ.get("OPMESH_FUZZ_ROUNDS", 150))
SEED = os.environ.get("OPMESH_FUZZ_SEED", "0")

_HANG_SECONDS = 30  # Of processor time, which a first use of numba may need.
_MOST_GROWTH = (512 << 20) // (1 if sys.platform == "darwin" else 1024)
_INTEGERS = [0, 1, 2, 3, 7, 9, 20, 21, 64, 65, 255, -1, -2, 10**6, 2**31 - 1, -(2**31), 10**12, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 1e30, float("inf"), float("nan")]
_TOKENS = [b"\0", b"\xff" * 9, b"\xff\xff\xff\xff\x07", b"\x80", b"\n", b"\r", *(bytes([c]) for c in b'",:/^*-9[{')]


class Hang(BaseException):
    pass


def mutate_bytes(rng, content):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 4]) if rng else 0):
        at, other, size = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.choice([1, 1, 2, 4, 8, 32])
        token = rng.choice(_TOKENS)
        stop, replacement = rng.choice(
            [
                (at + 1, bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])),
                (at + 1, rng.randbytes(1)),
                (at + len(token), token),
                (at, token),
                (at + size, b""),
                (at, data[other : other + size]),
                (at + size, data[other : other + size]),
                (len(data), b""),
            ]
        )
        data[at:stop] = replacement
    return bytes(data)


def mutate_message(rng, message):
    """Mostly by field, since few changed bytes get past protobuf to the code that we wrote."""
    if rng is None or rng.random() < 0.1:
        return mutate_bytes(rng, message.SerializeToString(deterministic=True))
    message = type(message).FromString(message.SerializeToString())
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        parts = list(_parts(message))
        part = rng.choice(parts)
        present = [field for field, _ in part.ListFields()]
        field = rng.choice(present if present and rng.random() < 0.75 else list(part.DESCRIPTOR.fields))
        donor = rng.choice([each for each in parts if type(each) is type(part)])
        _mutate_field(rng, part, field, getattr(donor, field.name))
    return message.SerializeToString(deterministic=True)


def _items(value):
    if isinstance(value, Message | str | bytes | int | float):
        return [value]
    return [value[key] for key in sorted(value)] if hasattr(value, "keys") else list(value)


def _parts(message):
    yield message
    for field, value in message.ListFields():
        for item in _items(value) if field.message_type else ():
            if isinstance(item, Message):
                yield from _parts(item)


def _mutate_field(rng, message, field, donated):
    value = getattr(message, field.name)
    try:
        if rng.random() < 0.1:
            message.ClearField(field.name)
        elif isinstance(value, Message):
            value.ParseFromString(donated.SerializeToString())
        elif isinstance(value, str | bytes | int | float):
            setattr(message, field.name, _scalar(rng, field, donated))
        elif hasattr(value, "keys"):
            del value[rng.choice(sorted(value))]
        else:
            if value and rng.random() < 0.7:
                del value[rng.randrange(len(value))]
            if rng.random() < 0.7:
                item = rng.choice(list(donated) or [None])
                value.insert(rng.randint(0, len(value)), item if field.message_type else _scalar(rng, field, item))
    except (ValueError, TypeError, IndexError):
        pass  # The field cannot hold it, or is empty.


def _scalar(rng, field, donated):
    if donated is not None and rng.random() < 0.5:
        return donated
    if field.type == FieldDescriptor.TYPE_STRING:
        return mutate_text(rng, donated or "")
    if field.type == FieldDescriptor.TYPE_BYTES:
        return mutate_bytes(rng, donated or b"")
    if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE):
        return rng.choice(_FLOATS)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return rng.random() < 0.5
    return rng.choice(_INTEGERS) if rng.random() < 0.7 else rng.randrange(35)


def mutate_text(rng, text):
    return mutate_bytes(rng, text.encode()).decode(errors="replace")


@contextmanager
def after_cpu_seconds(seconds, callback, timer=(signal.ITIMER_VIRTUAL, signal.SIGVTALRM)):
    before = signal.signal(timer[1], lambda *_: callback())
    signal.setitimer(timer[0], seconds)
    try:
        yield
    finally:
        signal.setitimer(timer[0], 0)
        signal.signal(timer[1], before)


def _hang():
    raise Hang


def _peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def fuzz(samples, mutate, read, share=1.0):
    """`mutate(rng, sample)` gives a damaged input. Without an `rng` it gives the sound one, which must be readable."""
    outcomes, faults = Counter(), {}
    with lowered(TENSOR_BYTES, 4 << 20), lowered(RECORD_BYTES, 1 << 16):
        for sample in samples:
            read(mutate(None, sample))
        for number in range(max(1, int(ROUNDS * share))):
            rng = random.Random(f"{SEED}/{number}")
            damaged, peak = mutate(rng, rng.choice(samples)), _peak_memory()
            try:
                with after_cpu_seconds(_HANG_SECONDS, _hang, (signal.ITIMER_PROF, signal.SIGPROF)):
                    read(damaged)
                outcomes["OK"] += 1
            except (Exception, Hang) as error:
                if isinstance(error, Error) and error.code is not StatusCode.INTERNAL:
                    outcomes[error.code.name] += 1
                else:
                    faults.setdefault(_origin(error), f"round {number}: {error!r:.300}")
            if _peak_memory() - peak > _MOST_GROWTH:
                faults[f"memory in round {number}"] = f"{damaged!r:.300}"
    print(f"\n{number + 1} inputs: {dict(outcomes)}")
    assert not faults, "\n".join(f"{origin}\n    {example}" for origin, example in faults.items())


def _origin(error):
    while isinstance(error, Error) and (error.__cause__ or error.__context__):
        error = error.__cause__ or error.__context__
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))


def if_parsed(kind, read):
    """For a message that gRPC parses, and refuses itself if it cannot."""

    def parse_and_read(serialized):
        try:
            message = kind.FromString(serialized)
        except DecodeError:
            return
        read(message)

    return parse_and_read
