"""A pipeline being read for a client."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from opmesh._dtypes import DType
from opmesh._errors import Error, invalid, unimplemented
from opmesh_server.data import stages
from opmesh_server.data.checkpoint import PositionCodec, damaged_position
from opmesh_server.data.dataset import Dataset, as_dataset
from opmesh_server.data.splits import Lane, SpreadingScope, read_item
from opmesh_server.data.statistics import Statistics
from opmesh_server.graph.model import Edge, Graph, Node
from opmesh_server.graph.passes import pipeline_result
from opmesh_server.ops.core.definition import Effect, Operator
from opmesh_server.ops.core.program import Program
from opmesh_server.runtime.interpreter import interpret
from opmesh_server.values.block import Block


def require_pipeline(graph: Graph) -> Edge:
    result = pipeline_result(graph)
    if result is None:
        raise invalid("the graph is not a pipeline, as it has no _Retval node", "use `run` for it, not `iterate`")
    return result


def build_dataset(program: Program) -> Dataset:
    return as_dataset(interpret(program, ())[0])


class Stream:
    def __init__(
        self,
        dataset: Dataset,
        fingerprint: str,
        shard: tuple[int, int] | None,
        open_lanes: Callable[[bytes], Sequence[Lane]],
    ) -> None:
        if {DType.variant, DType.resource} & set(dataset.dtypes):
            raise unimplemented(f"its elements hold {list(dataset.dtypes)}", "map them to plain tensors")
        if shard:
            op = Operator(Node("reader_shard", "ShardDataset"), stages.SHARD)
            dataset = stages.Shard(op, dataset, np.int64(shard[1]), np.int64(shard[0]))
            fingerprint += f"/{shard[0]}/{shard[1]}"
        self._changes_state = dataset.effect is Effect.WRITES
        self._codec = PositionCodec.of(fingerprint, dataset)
        self._iterator = SpreadingScope(self._changes_state, open_lanes=open_lanes).open(dataset)

    def seek(self, position: bytes, skip: int) -> None:
        if position:
            try:
                self._iterator.set_state(self._codec.decode(position))
            except (ValueError, KeyError, TypeError, IndexError):
                raise damaged_position() from None
        while skip > 0 and (item := read_item(self._iterator, skip)):
            skip -= item.size if isinstance(item, Block) else 1

    def read(self) -> Block | Error | None:
        return read_item(self._iterator, 1) if self._changes_state else read_item(self._iterator)

    def position(self) -> bytes:
        """Empty if the pipeline changes variables: running it again would not give the same elements."""
        return b"" if self._changes_state else self._codec.encode(self._iterator.get_state())

    def statistics(self) -> Statistics:
        return self._iterator.statistics()
