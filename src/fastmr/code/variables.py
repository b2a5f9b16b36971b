"""Gives a slot the values that the driver has in the variables of the user's own modules, such as `settings.LIMIT`.

A slot imports such a module itself, so without this it would see a change only if it had been forked. A value that the
module computes as it is imported may be meant for its host. So a remote host keeps its own, and says so if it differs.
"""

import os
import pickle
import sys
import warnings
from contextlib import suppress
from enum import Enum
from functools import reduce
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from fastmr._native.tables import plain_size
from fastmr.code.pickling import pickled
from fastmr.code.walk import Walk

_MAX_COMPUTED_BYTES = 1 << 20
_VALUE_MODULES = frozenset(
    ("builtins", "argparse", "collections", "configparser", "datetime", "decimal", "fractions", "functools", "pathlib")
) | {"re", "types", "uuid", "zoneinfo", "numpy"}
"""Their objects are values. Those of other installed packages may be clients or models, which stay where they are."""


class Variable(NamedTuple):
    module: str
    name: str
    digest: bytes
    computed_in: str | None
    """If the module computes it, the module's file on the driver."""
    data: bytes


def gather(walk: Walk) -> list[Variable]:
    """Those that the job may read, in the order in which their modules were imported."""
    from fastmr.code.bindings import bindings_of

    found: list[Variable] = []
    unsent: set[str] = set()
    for (module, name), (value, digest) in walk.variables.items():
        bindings = bindings_of(module)
        computed = name in bindings.computed
        if name in bindings.places or bindings.defines(name) or isinstance(value, ModuleType):
            continue
        if computed and isinstance(value, FunctionType | type) and walk.home_of(value.__module__) != "script":
            continue
        if data := _pickle(value, walk, _MAX_COMPUTED_BYTES if computed else sys.maxsize):
            found.append(Variable(module, name, digest, sys.modules[module].__file__ if computed else None, data))
        elif name in bindings.assigned:
            unsent.add(module)
        elif name in bindings.literals:
            message = f"{module}.{name} was changed after its import, to something that cannot be sent to the workers."
            warnings.warn(f"{message} Set it inside the task.", stacklevel=1)
    # A flag which says that a connection is open must not arrive without the connection.
    found = [each for each in found if each.module not in unsent or each.name not in bindings_of(each.module).assigned]
    order = {name: number for number, name in enumerate(sys.modules.copy())}
    return sorted(found, key=lambda variable: (order[variable.module], variable.name))


def _pickle(value: Any, walk: Walk, limit: int) -> bytes | None:
    home = type(value).__module__
    is_value = home.partition(".")[0] in _VALUE_MODULES or isinstance(value, Enum) or walk.home_of(home) != "installed"
    size = getattr(value, "nbytes", 0) if home == "numpy" else plain_size(value)
    if is_value and ".random" not in home and size <= limit:
        with suppress(Exception):
            return data if len(data := pickled(value)) <= limit else None
    return None


_applied: dict[tuple[str, str], bytes] = {}
os.register_at_fork(after_in_child=_applied.clear)


def apply(variables: list[Variable]) -> None:
    """Set those that differ here. Each is left alone from then on, until the driver changes it again."""
    for module, name, digest, computed_in, data in variables:
        if _applied.get((module, name)) == digest:
            continue
        *path, last = name.split(".")
        try:
            home = import_module(module)
        except ImportError:  # The task will say so, if it needs the module.
            continue
        first = (module, name) not in _applied
        _applied[module, name] = digest
        owner = reduce(getattr, path, home)
        if hasattr(owner, last) and _equal(getattr(owner, last), value := pickle.loads(data)):
            continue
        if first and computed_in not in (None, home.__file__):
            print(
                f"fastmr: warning: {module}.{name} differs between this host and the driver, and tasks here use this "
                "host's. To send the driver's, pass it to the function, or give it a constant default in the module.",
                file=sys.stderr,
            )
        else:
            setattr(owner, last, value if hasattr(owner, last) else pickle.loads(data))


def _equal(one: object, other: object) -> bool:
    return type(one) is type(other) and Walk().digest(one) == Walk().digest(other)
