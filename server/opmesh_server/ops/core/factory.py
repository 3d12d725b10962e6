"""The operator factory: four independent tables, each keyed by the exact op type."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from opmesh_server.graph.model import Node
from opmesh_server.ops.core.definition import FormatRule, OpDef, Operator, ShapeRule, VerifyRule

Rule = TypeVar("Rule")
_log = logging.getLogger(__name__)


class RuleTable(Generic[Rule]):
    """A table in which nothing is ever replaced or removed."""

    def __init__(self) -> None:
        self._rules: dict[str, Rule] = {}
        self._lock = threading.Lock()

    def register(self, op_type: str, rule: Rule) -> bool:
        """Return False, and keep the first entry, if the type already has one."""
        with self._lock:
            is_new = op_type not in self._rules
            self._rules.setdefault(op_type, rule)
            return is_new

    def get(self, op_type: str) -> Rule | None:
        return self._rules.get(op_type)

    def types(self) -> list[str]:
        with self._lock:
            return sorted(self._rules)  # Code points sort as their UTF-8 bytes do.


class OperatorFactory:
    def __init__(self, definitions: Iterable[OpDef] = ()) -> None:
        self.creators = RuleTable[Callable[[Node], Operator]]()
        self.verifiers = RuleTable[VerifyRule]()
        self.shape_rules = RuleTable[ShapeRule]()
        self.format_rules = RuleTable[FormatRule]()
        for definition in definitions:
            if not self.register(definition):
                raise ValueError(f"the op {definition.type} is declared twice")

    def register(self, definition: OpDef) -> bool:
        """Enter an op in every table. Return False, and enter nothing, if its type already has a creator."""
        _ = definition.signature  # A malformed one fails now, and not when a graph first uses the op.
        if not self.creators.register(definition.type, definition.instantiate):
            return False
        if definition.verify:
            self.verifiers.register(definition.type, definition.verify)
        self.shape_rules.register(definition.type, definition.infer_shape)
        self.format_rules.register(definition.type, definition.infer_format)
        return True

    def create(self, node: Node) -> Operator | None:
        """A new operator for the node, or None if its type is unknown."""
        creator = self.creators.get(node.op)
        if creator is None:
            _log.warning("node %r has the unknown op type %r", node.name, node.op)
            return None
        return creator(node)

    def exists(self, op_type: str) -> bool:
        return self.creators.get(op_type) is not None

    def list(self) -> list[str]:
        return self.creators.types()
