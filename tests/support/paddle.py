"""Writes small Paddle models, message by message."""

import struct

import numpy as np

from opmesh.v1.paddle_pb2 import ProgramDesc

DTYPES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5}
_ATTR_FIELDS = {bool: (6, "b"), int: (0, "i"), float: (1, "f"), str: (2, "s"), list: (3, "ints")}


class Block:
    def __init__(self, program):
        self.index, self.desc = len(program.blocks), program.blocks.add()

    def declare(self, name, dtype="float32", dims=(), lod_level=0, *, is_array=False, persistable=False):
        tensor = {"tensor": {"data_type": DTYPES[dtype], "dims": dims}, "lod_level": lod_level}
        kind = {"type": 13, "tensor_array": tensor} if is_array else {"type": 7, "lod_tensor": tensor}
        self.desc.vars.add(name=name, type=kind, persistable=persistable)

    def op(self, op_type, out=None, **arguments):
        """Capitalised arguments are inputs, with their variables between spaces. The others are attributes."""
        op = self.desc.ops.add(type=op_type)
        op.outputs.add(parameter="Out", arguments=(out or "").split())
        for name, value in arguments.items():
            if name[0].isupper():
                op.inputs.add(parameter=name, arguments=value.split())
            elif isinstance(value, Block):
                op.attrs.add(name=name, type=8, block_idx=value.index)
            else:
                number, field = _ATTR_FIELDS[type(value)]
                op.attrs.add(name=name, type=number, **{field: value.encode() if field == "s" else value})

    def fill(self, out, value, dtype="int64", shape=(1,)):
        self.op("fill_constant", out, shape=list(shape), dtype=DTYPES[dtype], str_value=str(value))


class Program(Block):
    """The main block, and through it the whole model."""

    def __init__(self):
        self.program, self.parameters = ProgramDesc(), {}
        super().__init__(self.program)

    def block(self):
        return Block(self.program)

    def feed(self, name, dtype, dims, lod_level=0):
        self.declare(name, dtype, dims, lod_level)
        self.op("feed", name, X="feed", col=len(self.desc.ops))

    def parameter(self, name, array):
        self.declare(name, array.dtype.name, array.shape, persistable=True)
        self.parameters[name] = array

    def save(self, folder, *fetches):
        for column, name in enumerate(fetches):
            self.op("fetch", "fetch", X=name, col=column)
        path = folder / "model.pdmodel"
        path.write_bytes(self.program.SerializeToString())
        if self.parameters:
            stored = (_stored(self.parameters[name]) for name in sorted(self.parameters))
            path.with_suffix(".pdiparams").write_bytes(b"".join(stored))
        return path


def _stored(array):
    desc = ProgramDesc.Tensor(data_type=DTYPES[array.dtype.name], dims=array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc + array.tobytes()


def affine(folder):
    """y = x * w_10 + w_2, where x may have a LoD."""
    main = Program()
    main.feed("x", "float32", [-1, 2], lod_level=1)
    main.parameter("w_2", np.float32([1, 2]))
    main.parameter("w_10", np.float32([10, 100]))
    main.op("elementwise_mul", "scaled", X="x", Y="w_10")
    main.op("elementwise_add", "y", X="scaled", Y="w_2")
    return main.save(folder, "y", "scaled")
