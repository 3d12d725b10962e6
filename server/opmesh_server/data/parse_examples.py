"""ParseExampleDatasetV2: parses each batch of serialized Examples into its features, in the order of their keys."""

from __future__ import annotations

from collections.abc import Sequence

from opmesh._dtypes import DType
from opmesh._errors import Error, unimplemented
from opmesh_server.data.cursor import Cursor
from opmesh_server.data.dataset import Dataset, DatasetIterator, Scope, dataset_op, made_by, require_dtypes
from opmesh_server.ops.core.definition import Operator
from opmesh_server.ops.examples.examples import KEY_ATTRS, RAGGED_ATTRS, SCHEMA_ATTRS, keys_of, schema_of
from opmesh_server.values.block import Block
from opmesh_server.values.rows import Groups
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Tensor

# A block that fails is tried again in parts of this fraction, so it should not be large to begin with.
_BATCHES_AT_ONCE, _RETRY_FRACTION = 256, 8


class ParseExamples(Dataset):
    is_elementwise = True

    def __init__(self, op: Operator, source: Dataset, parallelism: Tensor, *defaults: Tensor) -> None:
        super().__init__(op, source, parallelism, *defaults)
        require_dtypes("its input gives", source.dtypes, [DType.string])
        self._schema, self._defaults = schema_of(op), defaults
        self._keys = self._schema.join_keys(
            *(keys_of(op, (), f"{kind}_keys") for kind in ("sparse", "dense", "ragged"))
        )
        if len(self._keys) != len(defaults):
            raise unimplemented("it has sparse or ragged features", "map tf.io.parse_example over the batches instead")
        self._order = sorted(range(len(self._keys)), key=self._keys.__getitem__)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(self._schema.dtypes[at] for at in self._order)

    def iterator(self, scope: Scope) -> DatasetIterator:
        return _ParsingIterator(self, scope)

    def parse(self, block: Block) -> Block:
        groups = Groups()
        for indices, (batches,) in block.groups():
            serialized: Strings = batches.values
            serialized = serialized.reshape((len(indices), serialized.size // len(indices)))
            for group in self._schema.parse_block(serialized, self._keys, self._defaults):
                groups.append(group._replace(indices=indices[group.indices], values=self._in_order(group.values)))
        return Block.from_groups(groups)

    def _in_order(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [outputs[at] for at in self._order]


class _ParsingIterator(DatasetIterator):
    def __init__(self, dataset: ParseExamples, scope: Scope) -> None:
        self._cursor = Cursor(dataset, scope.open(dataset.inputs[0]))
        super().__init__(dataset, self._cursor)
        self._dataset, self._most = dataset, 1 if scope.lockstep else _BATCHES_AT_ONCE

    def _read(self, limit: int) -> Block | None:
        size = min(limit, self._most)
        block = self._cursor.peek(size)
        if block is None:
            return None
        while True:
            block = block.slice(0, size)
            try:
                parsed = self._dataset.parse(block)
            except Error as error:
                if block.size == 1:
                    self._cursor.advance(1)
                    raise self._op.blame(error) from None
                size = max(1, block.size // _RETRY_FRACTION)
            else:
                self._cursor.advance(block.size)
                return parsed


OPS = tuple(
    dataset_op(
        op_type,
        "input_dataset: variant, num_parallel_calls: int64, dense_defaults: *Tdense",
        made_by(ParseExamples),
        {**KEY_ATTRS, **SCHEMA_ATTRS, **RAGGED_ATTRS, "ragged_keys": ()},
    )
    for op_type in ("ParseExampleDataset", "ParseExampleDatasetV2")
)
