"""The ops, one module to a family. `core` holds what they are made of."""

from opmesh_server.ops import arrays, blocks, control_flow, lists, maths, sources, state, strings, transfer

OPS = (
    *sources.OPS,
    *control_flow.OPS,
    *blocks.OPS,
    *maths.OPS,
    *arrays.OPS,
    *strings.OPS,
    *lists.OPS,
    *state.OPS,
    *transfer.OPS,
)
