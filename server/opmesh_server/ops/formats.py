"""Which built-in ops a format passes through.

The factory's default rule hands a format to all of a node's tensors, which is right only if they have the same axes.
A wrong label gives a false warning and a missing one merely gives none, so an op that is not known to keep its axes
stops formats.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from opmesh_server.ops.core.definition import NO_FORMAT, FormatRule, Formats, OpDef, Operator, share_first_format
from opmesh_server.ops.core.formats import IMAGE_FORMATS, keep_axes, stop_formats
from opmesh_server.ops.core.shapes import broadcast_inputs


def transposed(op: Operator, formats: Formats) -> Formats:
    """A known permutation turns NCHW into NHWC or back, in either direction. Any other order has no label."""
    perm = op.inputs[1].value
    if perm is not None and perm.shape == (4,):
        (source, _), (target,) = formats
        for before in IMAGE_FORMATS:
            after = "".join(before[axis % 4] for axis in perm.tolist())
            if after in IMAGE_FORMATS and (source, target) in ((before, NO_FORMAT), (NO_FORMAT, after)):
                return Formats((before, formats.inputs[1]), (after,))
    return formats


def pairwise(op: Operator, formats: Formats) -> Formats:
    """Each output has the axes of the matching input."""
    labels = tuple(taken if given == NO_FORMAT else given for given, taken in zip(*formats, strict=True))
    return Formats(labels, labels)


def _keep_axes_if(holds: Callable[[Operator], bool]) -> FormatRule:
    return lambda op, formats: keep_axes()(op, formats) if holds(op) else formats


def _reshapes_nothing(op: Operator) -> bool:
    shape = op.inputs[0].shape
    return shape is not None and shape == op.outputs[0].shape and shape.count(None) <= 1


_RULES = {
    op_type: rule
    for op_types, rule in (
        ("AddN ClipByValue ConcatV2 Equal NotEqual Select", share_first_format),
        ("Bucketize Cast EnsureShape OnesLike ZerosLike", keep_axes()),
        ("Cumprod Cumsum CumulativeLogsumexp LogSoftmax Softmax TopKV2", keep_axes()),
        ("MirrorPad Pad PadV2 ReverseV2 Roll Slice SplitV Tile", keep_axes()),
        ("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate", keep_axes()),
        ("Split", keep_axes(1)),
        ("All Any EuclideanNorm Max Mean Min Prod Sum", _keep_axes_if(lambda op: op.attrs["keep_dims"])),
        ("Gather GatherV2", _keep_axes_if(lambda op: op.inputs[1].rank == 1)),
        ("StridedSlice", _keep_axes_if(lambda op: not (op.attrs["new_axis_mask"] or op.attrs["shrink_axis_mask"]))),
        ("Reshape", _keep_axes_if(_reshapes_nothing)),
        ("Transpose", transposed),
        ("IdentityN", pairwise),
    )
    for op_type in op_types.split()
}


def with_format_rule(definition: OpDef) -> OpDef:
    """The op, with a rule that suits it unless it declares one of its own."""
    if definition.infer_format is not share_first_format:
        return definition
    is_elementwise = definition.is_identity or definition.infer_shape is broadcast_inputs
    fallback = share_first_format if is_elementwise else stop_formats
    return replace(definition, infer_format=_RULES.get(definition.type, fallback))
