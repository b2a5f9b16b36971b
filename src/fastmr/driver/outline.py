"""What the progress and the advice must know of a planned round: its maps' sizes, and what could not help it."""

from collections.abc import Iterable
from typing import Any

from fastmr.driver.plan import Plan
from fastmr.options import Options
from fastmr.status.report import Outline
from fastmr.task.mapping import is_fold


def outline(plan: Plan, options: Options, maps: Iterable[int], samples: int) -> Outline:
    """`maps` are those that will run."""
    program, sizes, undivided = plan.program, {}, set()
    for index in maps:
        (number, first), *others = plan.maps[index]
        sizes[index] = first.size + sum(split.size for _, split in others)
        if not (others or program.sources[number].input._divides(first, first.size / max(plan.input_bytes, 1))):
            undivided.add(index)
    reducers = [program.reducer, program.batch_reducer]
    functions = [*reducers, program.combiner, *(source.mapper for source in program.sources)]
    combines = program.combiner is not None or is_fold(program.reducer)
    futile = {
        "combiner": combines or program.sort_values or not any(map(_is_users, reducers)),
        "partitioner": program.total_order or not any(map(_is_users, functions)),
        "profile": options.profile is not None or not any(map(_may_be_python, functions)),
        "fsync": not options.fsync,
        "shuffle_compression": options.shuffle_compression is not None,
    }
    return Outline(
        maps=len(plan.maps),
        reducers=0 if options.map_tasks else plan.reducers,
        input_size=plan.input_bytes,
        samples=samples,
        sizes=sizes,
        undivided=undivided,
        futile={option for option, is_futile in futile.items() if is_futile},
        combines=combines,
    )


def _module(function: Any) -> str:
    return str(getattr(function, "__module__", "")) if function is not None and not is_fold(function) else "fastmr."


def _is_users(function: Any) -> bool:
    """Otherwise the job is not the user's to change: it is a ready one, or a dataset's round."""
    return not _module(function).startswith("fastmr.")


def _may_be_python(function: Any) -> bool:
    return _module(function) not in ("fastmr.", "fastmr.mappers")
