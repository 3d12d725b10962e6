"""The ops, one module to a family. `core` holds what they are made of."""

from opmesh_server.ops import (
    arrays,
    blocks,
    checkpoints,
    composite,
    control_flow,
    examples,
    images,
    lists,
    maths,
    optionals,
    random,
    sequences,
    sources,
    state,
    strings,
    transfer,
)

OPS = (
    *composite.OPS,
    *random.OPS,
    *sources.OPS,
    *control_flow.OPS,
    *examples.OPS,
    *blocks.OPS,
    *sequences.OPS,
    *maths.OPS,
    *arrays.OPS,
    *images.OPS,
    *strings.OPS,
    *lists.OPS,
    *optionals.OPS,
    *state.OPS,
    *checkpoints.OPS,
    *transfer.OPS,
)
