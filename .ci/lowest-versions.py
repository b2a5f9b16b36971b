"""Prints a requirement for the lowest version of each dependency that pyproject.toml allows."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    versions, separator, marker = requirement.partition(";")
    if ">=" not in versions:
        sys.exit(f"{requirement} has no lower bound.")
    print(versions.replace(">=", "==") + separator + marker)
