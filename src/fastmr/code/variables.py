"""Gives a slot the values that the driver has in the variables of the user's own modules, such as `settings.LIMIT`.

A slot imports such a module itself, so without this it would see a change only if it had been forked. A value that the
module computes as it is imported may be meant for its host. So unless the script is seen to change it, a
remote host keeps its own, and says so in the task's log if the two differ.
"""

import os
import pickle
import re
import sys
import warnings
from contextlib import suppress
from enum import Enum
from functools import lru_cache, reduce
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from fastmr._native.tables import plain_size
from fastmr.code.pickling import pickled
from fastmr.code.walk import Walk

_SCRIPTS = ("__main__", "__fastmr_job__")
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
        computed = name in bindings.computed and name not in bindings.assigned and not _script_changes(name)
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


def _script_changes(name: str) -> bool:
    """Whether the text of the script, job file or notebook assigns to a variable of this name, or changes it."""
    import linecache

    scripts = [vars(sys.modules[script]) for script in _SCRIPTS if script in sys.modules]
    cells = [cell for script in scripts for cell in script.get("_ih", ())]
    files = ["".join(linecache.getlines(script["__file__"])) for script in scripts if script.get("__file__")]
    return any(_changes(text, name.rpartition(".")[2]) for text in (*cells, *files))


@lru_cache(4096)
def _changes(text: str, name: str) -> bool:
    part, assign = r"(?:\[[^]\n]*\]|\.\w+)", r"\s*[-+*/|&]?=(?!=)"
    mutate = r"\.(?:add|append|clear|discard|extend|insert|pop|read|remove|setdefault|sort|update)\("
    forms = rf"\.{name}{assign}", rf"\b{name}(?:{part}+{assign}|{part}*{mutate})", rf"setattr\(.*['\"]{name}['\"]"
    return re.search("|".join(forms), text) is not None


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


def decimal_settings() -> tuple[int, str] | None:
    """The precision and rounding of `decimal`, unless they are as Python starts with them."""
    context = sys.modules["decimal"].getcontext() if "decimal" in sys.modules else None
    found = context and (context.prec, context.rounding)
    return None if found == (28, "ROUND_HALF_EVEN") else found


def interpreter_settings() -> dict[str, Any]:
    """What scripts commonly set at their top, in the standard library."""
    csv = sys.modules["_csv"].field_size_limit() if "_csv" in sys.modules else None
    return {"recursion": sys.getrecursionlimit(), "decimal": decimal_settings(), "csv": csv != 128 << 10 and csv}


def apply_interpreter_settings(settings: dict[str, Any]) -> None:
    """For the task that is starting in this context."""
    if settings["recursion"] > sys.getrecursionlimit():
        sys.setrecursionlimit(settings["recursion"])
    if settings["csv"]:
        import_module("_csv").field_size_limit(settings["csv"])
    if settings["decimal"] or "decimal" in sys.modules:
        decimal = import_module("decimal")
        decimal.setcontext(decimal.Context(*settings["decimal"] or ()))
