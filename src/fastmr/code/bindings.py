"""What the source of an own module says about its variables, without running it."""

import ast
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from fastmr._native.tables import plain_size
from fastmr.code import modules


class Bindings:
    """A variable of a class has a dotted name."""

    def __init__(self, module: str, source: bytes) -> None:
        self.literals: dict[str, Any] = {}
        """Bound once, to a constant."""
        self.computed: set[str] = set()
        """Bound in any other way, so that the value may differ from host to host."""
        self.places: set[str] = set()
        """Computed from `__file__`, so that the value must differ where the module lies elsewhere."""
        self.assigned: set[str] = set()
        """Named in a `global` statement."""
        self._module = module
        self._definitions: set[str] = set()
        tree = ast.parse(source)
        self._read(tree.body, "")
        self.assigned.update(name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names)

    def defines(self, name: str) -> bool:
        """Whether the variable still holds the function or class that the source defines under its name."""
        value = vars(sys.modules[self._module]).get(name)
        return name in self._definitions and getattr(value, "__module__", self._module) == self._module

    def _read(self, body: list[ast.stmt], prefix: str) -> None:
        uses = Counter(name for statement in body for name in _bound(statement))
        for statement in body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._definitions.add(prefix + statement.name)
                if isinstance(statement, ast.ClassDef):
                    self._read(statement.body, f"{prefix}{statement.name}.")
                continue
            read = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            for name in _bound(statement):
                if uses[name] == 1 and self._is_literal(prefix + name, statement):
                    continue
                placed = isinstance(statement, ast.Assign | ast.AnnAssign) and read & {"__file__", *self.places}
                (self.places if placed else self.computed).add(prefix + name)

    def _is_literal(self, name: str, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(statement.value)
                if plain_size(value) >= 0 and all(isinstance(target, ast.Name) for target in targets):
                    self.literals[name] = value
        return name in self.literals


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def bindings_of(module: str) -> Bindings:
    """Of an imported module. One with no readable source has none."""
    with suppress(OSError, SyntaxError, ValueError):
        return _parsed(module, modules.stamp(getattr(sys.modules[module], "__file__", None) or ""))
    return Bindings(module, b"")


@lru_cache(1024)
def _parsed(module: str, file: modules.Stamp) -> Bindings:
    return Bindings(module, modules.read(file[0]))
