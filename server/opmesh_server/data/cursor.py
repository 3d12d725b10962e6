"""Lets a stage look at a block before it decides how much of it to use."""

from __future__ import annotations

from opmesh._errors import invalid
from opmesh_server.data.dataset import Dataset, DatasetIterator, State
from opmesh_server.data.statistics import Statistics
from opmesh_server.values.block import Block


class Cursor(DatasetIterator):
    """Its state holds no elements: it is the input's state before the current block, and a count to read again."""

    def __init__(self, dataset: Dataset, source: DatasetIterator) -> None:
        super().__init__(dataset, source)
        self._rest: Block | None = None
        self._state_before: State = {}
        self._used = 0

    def peek(self, limit: int) -> Block | None:
        """The elements not yet used, which may be more than `limit`. None at the end."""
        if self._rest is None and self._inputs:
            self._state_before, self._used = self._inputs[0].get_state(), 0
            self._rest = self._inputs[0].read(limit)
        return self._rest

    def advance(self, count: int) -> None:
        assert self._rest is not None
        self._used += count
        self._rest = self._rest.slice(count, self._rest.size) if count < self._rest.size else None

    def _read(self, limit: int) -> Block | None:
        block = self.peek(limit)
        if block is not None:
            block = block.slice(0, limit)
            self.advance(block.size)
        return block

    def close(self) -> None:
        super().close()
        self._rest = None

    def _own_statistics(self) -> Statistics:
        return {}

    def get_state(self) -> State:
        if self._rest is None:
            return {"input": self._inputs[0].get_state(), "used": 0}
        return {"input": self._state_before, "used": self._used}

    def set_state(self, state: State) -> None:
        self._inputs[0].set_state(state["input"])
        left = state["used"]
        while left:
            block = self._read(left)
            if block is None:
                raise invalid("the input ends before the saved position", "resume on the data that it was saved from")
            left -= block.size
