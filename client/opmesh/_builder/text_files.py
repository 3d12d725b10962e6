"""Datasets of lines, from file patterns that the workers resolve."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import TypeAlias

from opmesh._attrs import ShapeAttr
from opmesh._builder.apply import apply, compute
from opmesh._builder.arrays import concat, size
from opmesh._builder.convert import as_tensor, constant
from opmesh._builder.dtypes import STRINGS
from opmesh._builder.tensor import Effect, Operation, Output, Tensor
from opmesh._dtypes import DType
from opmesh._errors import invalid

Pattern: TypeAlias = str | bytes | os.PathLike[str] | Tensor

DATASET_HANDLE = Output("handle", DType.variant, ())

_COMPRESSIONS = ("", "GZIP", "ZLIB")
_BUFFER_BYTES = 256 * 1024


def read_lines(patterns: Pattern | Sequence[Pattern], compression: str | None, name: str | None) -> Tensor:
    """The handle of a dataset of the lines in all the files that match."""
    listed = [_as_pattern(pattern) for pattern in (patterns if isinstance(patterns, list | tuple) else [patterns])]
    if not listed:
        raise invalid("text_lines was given an empty list", "give at least one file name or pattern")
    if compression is not None and str(compression).upper() not in _COMPRESSIONS:
        raise invalid(f"{compression!r:.40} is not a compression", 'give "GZIP", "ZLIB", or "" for none')

    def compression_of(pattern: bytes | Tensor) -> str:
        if compression is not None:
            return compression.upper()
        return "GZIP" if isinstance(pattern, bytes) and pattern.endswith(b".gz") else ""

    # One TextLineDataset has one compression, so a log and its gzipped predecessors need one each.
    runs = [(kind, list(run)) for kind, run in itertools.groupby(listed, compression_of)]
    if len(runs) == 1:
        return _text_line_dataset(*runs[0], name)
    handle, *others = (_text_line_dataset(kind, run, None) for kind, run in runs)
    attrs = {"output_types": [DType.string], "output_shapes": [ShapeAttr(())]}
    for other in others:
        own_name = name if other is others[-1] else None
        op = apply("ConcatenateDataset", [handle, other], attrs, [DATASET_HANDLE], name=own_name, label="concatenate")
        handle = op.outputs[0]
    return handle


def _as_pattern(pattern: object) -> bytes | Tensor:
    if isinstance(pattern, Tensor):
        STRINGS.require(pattern.dtype, "text_lines")
        if pattern.shape:
            raise invalid(
                "text_lines was given a tensor of several patterns",
                "write opmesh.Dataset.from_tensor_slices(patterns).flat_map(opmesh.Dataset.text_lines)",
            )
        return pattern
    if not isinstance(pattern, str | bytes | os.PathLike):
        raise invalid(f"{pattern!r:.60} is not a file pattern", "give a string or a Path, or a list of them")
    return os.fsencode(pattern)


def _text_line_dataset(compression: str, patterns: Sequence[bytes | Tensor], name: str | None) -> Tensor:
    # Given several patterns, MatchingFiles would sort all their files together.
    matches, checks = zip(*map(_match, patterns), strict=True)
    files = matches[0] if len(matches) == 1 else concat(matches)
    inputs = [files, constant(compression), constant(_BUFFER_BYTES, DType.int64)]
    return apply("TextLineDataset", inputs, {}, [DATASET_HANDLE], name=name, label="text_lines", after=checks).outputs[
        0
    ]


def _match(pattern: bytes | Tensor) -> tuple[Tensor, Operation]:
    """The files that match, and a check that there are some: a mistyped path would give an empty stream."""
    files = compute("MatchingFiles", [as_tensor(pattern)], {}, Output("filenames", DType.string, (None,)))
    # Python joins these if the pattern is bytes, and the graph if it is a tensor.
    message = as_tensor(b"no file matches " + pattern + b" on the workers; a relative path starts at their data root")
    inputs, attrs = [size(files) > 0, message], {"T": [DType.string]}
    return files, apply("Assert", inputs, attrs, [], label="files_exist", effect=Effect.OBSERVES)
