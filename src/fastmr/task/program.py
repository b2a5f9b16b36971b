"""Map output that version 0.1.0 left for a resumed run names this function for a class from a script."""

from fastmr.code.definitions import class_by_name


def _class_named(_number: int, name: str) -> type:
    return class_by_name(name)
