"""FilterDataset and TakeWhileDataset: keep the elements for which a predicate holds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from grpc import StatusCode

from opmesh._attrs import FunctionName
from opmesh._dtypes import DType, format_shape
from opmesh._errors import Error, invalid
from opmesh_server.data.cursor import Cursor
from opmesh_server.data.dataset import MAX_BLOCK_ROWS, Dataset, DatasetIterator, Scope, dataset_op
from opmesh_server.data.functions import ElementFunction, link_element_function, recoded
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Kernel, Operator
from opmesh_server.ops.core.draws import Dice
from opmesh_server.ops.core.program import Program
from opmesh_server.runtime.simplify import simplify
from opmesh_server.values import rows
from opmesh_server.values.block import Block, Column
from opmesh_server.values.ragged import Ragged
from opmesh_server.values.tensors import Array, Value


def returned_argument(predicate: Program) -> int | None:
    """The index of the argument, if returning it is all that the predicate does."""
    program = simplify(predicate)
    if program.steps or len(program.results) != 1 or program.results[0] not in program.parameters:
        return None
    return program.parameters.index(program.results[0])


class Filter(Dataset):
    is_elementwise = True

    def __init__(self, op: Operator, predicate: ElementFunction, returned: int | None, *arguments: Value) -> None:
        super().__init__(op, *arguments)
        self._predicate, self._returned = predicate, returned
        self._captures = predicate.bind(arguments[0].dtypes, arguments)

    def iterator(self, scope: Scope) -> DatasetIterator:
        return _FilterIterator(self, scope)

    def block_size(self, scope: Scope) -> int:
        return (
            MAX_BLOCK_ROWS if self._returned is not None and not scope.lockstep else self._predicate.block_size(scope)
        )

    def judge_prefix(self, block: Block, dice: Dice) -> Array:
        """Whether to keep each of one or more of the block's first elements. Raises only if the first one fails."""
        results: Sequence[Column]
        if self._returned is None:
            try:
                results = self._predicate.apply_to_prefix(block, self._captures, dice).columns
            except Error as error:
                raise recoded(error, StatusCode.INTERNAL) from None
        elif self._returned < len(block.columns):
            results = [block.columns[self._returned]]
        else:
            results = [rows.spread(self._captures[self._returned - len(block.columns)], block.size)]
        return self._as_mask(results)

    def _as_mask(self, results: Sequence[Column]) -> Array:
        dtypes = [spec.dtype for spec in self._predicate.callee.program.result_specs]
        if dtypes != [DType.bool]:
            raise self.op.blame(invalid(f"its predicate returns {dtypes}", "return exactly one bool"))
        (column,) = results
        if column[0].size != 1:
            cause = f"its predicate returns the shape {format_shape(column[0].shape)}"
            raise self.op.blame(invalid(cause, "return exactly one bool, for example through reduce_all"))
        if not isinstance(column, Ragged):
            mask: Array = column.reshape(-1)
            return mask
        is_single = np.diff(column.offsets) == 1
        return np.asarray(column.values[: len(column) if is_single.all() else is_single.argmin()])


class TakeWhile(Filter):
    is_elementwise = False

    def iterator(self, scope: Scope) -> DatasetIterator:
        return _TakeWhileIterator(self, scope)


class _Judging(DatasetIterator):
    def __init__(self, dataset: Filter, scope: Scope) -> None:
        self._cursor = Cursor(dataset, scope.open(dataset.inputs[0]))
        super().__init__(dataset, self._cursor)
        self._dataset, self._scope, self._dice = dataset, scope, scope.dice(dataset)

    def _judge(self, block: Block) -> Array:
        try:
            return self._dataset.judge_prefix(block, self._dice.at(self._cursor.index))
        except Error:
            self._cursor.advance(1)
            raise


class _TakeWhileIterator(_Judging):
    def _read(self, limit: int) -> Block | None:
        size = min(limit, self._dataset.block_size(self._scope))
        block = self._cursor.peek(size)
        if block is None:
            return None
        mask = self._judge(block.slice(0, size))
        count = mask.size if mask.all() else int(mask.argmin())
        self._cursor.advance(count)
        return block.slice(0, count) if count else None


class _FilterIterator(_Judging):
    def __init__(self, dataset: Filter, scope: Scope) -> None:
        super().__init__(dataset, scope)
        self._counts |= {"filtered_elements": 0, "dropped_elements": 0}
        self._mask: Array = np.empty(0, bool)  # For the elements at the cursor that have been judged already.

    def _read(self, limit: int) -> Block | None:
        while block := self._cursor.peek(size := self._dataset.block_size(self._scope)):
            if not self._mask.size:
                self._mask = self._judge(block.slice(0, size))
            kept = np.flatnonzero(self._mask)
            # Stop right after the last element asked for, so that the counts are those of an element-wise filter.
            kept, used = (kept[:limit], int(kept[limit - 1]) + 1) if kept.size >= limit else (kept, self._mask.size)
            self._counts["filtered_elements"] += kept.size
            self._counts["dropped_elements"] += used - kept.size
            self._mask = self._mask[used:]
            self._cursor.advance(used)
            if kept.size:
                return block.slice(0, used) if kept.size == used else block.take(kept)
            current_context().raise_if_cancelled()
        return None


def create_judging(kind: type[Filter], op: Operator) -> Kernel:
    predicate = ElementFunction(op)
    returned = returned_argument(predicate.callee.program)
    return lambda *arguments: kind(op, predicate, returned, *arguments)


OPS = tuple(
    dataset_op(
        op_type,
        "input_dataset: variant, other_arguments: *Targuments",
        partial(create_judging, kind),
        {"predicate": FunctionName, "Targuments": tuple},
        link=link_element_function("predicate"),
    )
    for op_type, kind in (("FilterDataset", Filter), ("TakeWhileDataset", TakeWhile))
)
