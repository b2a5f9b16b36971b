"""Why a host cannot run what the driver has, and what to do about it."""

import re

from fastmr.provision.importing import finder

_OWN_INSTALL = "Install fastmr and the job's packages there, and name that Python with python= in the hosts file."


def other_platform(label: str, has: str, needs: str) -> str:
    return f"It is {has}, and the driver's {label} is built for {needs}. {_OWN_INSTALL}"


def old_library(label: str, has: str, needs: str) -> str:
    return (
        f"It has {has}, and the driver's {label} needs {needs}. "
        f"Use a driver whose system is no newer than the host's. Or {_OWN_INSTALL[0].lower()}{_OWN_INSTALL[1:]}"
    )


def missing_libraries(label: str, libraries: list[str]) -> str:
    return (
        f"It lacks the system library {' and '.join(libraries)}, which the driver's {label} needs. "
        "Install it with the host's package manager, or run the driver in a conda environment, which brings its own."
    )


def from_loader(label: str, said: str) -> str | None:
    """If `said` holds a complaint of the dynamic loader."""
    if missing := re.search(r"([^\s:/]+): cannot open shared object file", said):
        return missing_libraries(label, [missing[1]])
    if old := re.search(r"([^\s:/]+): version [`'](\S+)' not found", said):
        return old_library(label, f"an older {old[1]}", old[2])
    if "failed to map segment" in said:
        return (
            f"It cannot load the driver's {label}, as when the cache's folder is mounted noexec. "
            "Name another folder with cache= in the hosts file."
        )
    return None


def of_import(host: str, error: BaseException | None) -> str:
    """A line to add to a task's traceback, if the host is the reason why an import failed."""
    for _ in range(20):
        name = error.name if isinstance(error, ImportError) else None
        if name and (reason := finder.refusals.get(name) or from_loader(f"module {name}", str(error))):
            return f"\n{host}: {reason}"
        error = error and (error.__cause__ or error.__context__)
    return ""
