"""Finds the only fields of its record that a mapper can read, so that a reader need not build the others.

The record may be used in three ways: `record["name"]`, `record.get("name")` with a simple default or none, and
`"name" in record`. Any other use, and any instruction that is not known here, means that all fields are needed.
"""

import dis
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

_SEES_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals", "_getframe", "currentframe"}
_LOADS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"}
_ONE_VALUE = {*_LOADS, "LOAD_CONST", "LOAD_SMALL_INT"}
_EMPTY = {("BUILD_LIST", 0), ("BUILD_MAP", 0)}


class _Step(NamedTuple):
    name: str
    argument: Any = None
    is_target: bool = False
    """Whether a jump leads here."""


def fields_read(mapper: Any) -> frozenset[str] | None:
    """None if the mapper may need every field. One with `_readers` passes the record to those functions alone."""
    if not hasattr(type(mapper), "_readers"):
        return _fields_of_argument(mapper, 1)
    readers = mapper._readers()
    found = [None] if readers is None else [_fields_of_argument(each, 0) for each in readers]
    return None if None in found else frozenset(name for names in found for name in names or ())


def _fields_of_argument(mapper: Any, place: int) -> frozenset[str] | None:
    if not isinstance(mapper, FunctionType):
        place += 1
        if isinstance(mapper, MethodType):
            mapper = mapper.__func__
        else:
            mapper = next((vars(kind)["__call__"] for kind in type(mapper).__mro__ if "__call__" in vars(kind)), None)
    if not isinstance(mapper, FunctionType) or mapper.__code__.co_argcount <= place:
        return None
    code = mapper.__code__
    record = code.co_varnames[place]
    if record in code.co_cellvars or _SEES_LOCALS.intersection(code.co_names):
        return None
    steps = [_Step(""), *_steps(code), *[_Step("")] * 4]
    uses = [_field(steps, at) for at, step in enumerate(steps) if "FAST" in step.name and step.argument == record]
    return None if None in uses else frozenset(name for name in uses if name is not None)


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, spelled alike in every version of Python."""
    for each in dis.get_instructions(code):
        if "FAST" in each.opname and isinstance(each.argval, tuple):  # Two in one.
            first, _, second = each.opname.partition("_LOAD_")
            yield _Step(first, each.argval[0], each.is_jump_target)
            yield _Step(f"LOAD_{second}" if second else first, each.argval[1])
        elif each.opname == "BINARY_OP" and each.argrepr == "[]":
            yield _Step("BINARY_SUBSCR")
        elif each.opname == "LOAD_ATTR" and "NULL|self" in each.argrepr:
            yield _Step("LOAD_METHOD", each.argval)
        elif each.opname not in ("EXTENDED_ARG", "PRECALL"):
            yield _Step(each.opname, each.argval, each.is_jump_target)


def _field(steps: list[_Step], at: int) -> str | None:
    """The name that the use of the record in `steps[at]` reads."""
    before, load, first, second, third, fourth = steps[at - 1 : at + 5]
    if load.name not in _LOADS:
        return None
    if second.name == "BINARY_SUBSCR":
        return _text(first)
    if first.name == "CONTAINS_OP" and not load.is_target:
        return _text(before)
    if first[:2] == ("LOAD_METHOD", "get"):
        has_default = third.name in _ONE_VALUE or third[:2] in _EMPTY
        if fourth[:2] == ("CALL", 2) if has_default else third[:2] == ("CALL", 1):
            return _text(second)
    return None


def _text(step: _Step) -> str | None:
    return step.argument if step.name == "LOAD_CONST" and type(step.argument) is str else None
