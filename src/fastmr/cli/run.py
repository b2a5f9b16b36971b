"""`fastmr run`, and the loading of a job from a Python file."""

import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from types import ModuleType
from typing import Any, cast

import fastmr
from fastmr.cli.parser import Parser, spooled
from fastmr.errors import UsageError
from fastmr.job import Job

MODULE = "__fastmr_job__"
INPUT_FORMATS = {
    "text": "Text",
    "csv": "Csv",
    "jsonl": "JsonLines",
    "parquet": "Parquet",
    "warc": "Warc",
    "pairs": "Pairs",
    "files": "WholeFiles",
}


def run(parser: Parser) -> None:
    add_job_arguments(parser)
    parser.add_output()
    parser.add_run_flags()
    args = parser.parse()
    job, options = load_job(args.job), parser.options(args)
    reader = load_input_format(args.input_format)
    with spooled(args.inputs, options) as paths:
        job.run(reader(paths), args.output, **options)


def add_job_arguments(parser: Parser) -> None:
    """Add `job`, `inputs` and `input_format`."""
    parser.add_argument("job", metavar="FILE.py[:NAME]", help="the file, and the Job in it (default name: job)")
    parser.add_inputs()
    parser.add_argument(
        "--input-format",
        default="text",
        metavar="FORMAT",
        help=f"{', '.join(INPUT_FORMATS)} (default: text), or a function in FILE.py from a list of paths to an input",
    )


def load_input_format(name: str) -> Callable[[list[str]], Any]:
    """What makes an input of paths: a format, or else a function in the file that `load_job` has loaded."""
    if name.lower() in INPUT_FORMATS:
        function = getattr(fastmr, INPUT_FORMATS[name.lower()])
    else:
        function = getattr(sys.modules[MODULE], name, None)
    if not callable(function):
        raise UsageError(
            f"{name!r} is not an input format. Use one of {', '.join(INPUT_FORMATS)}, or a function in the job's file."
        )
    return cast(Callable[[list[str]], Any], function)


def load_job(reference: str) -> Job:
    """The job that `FILE.py[:NAME]` names."""
    path, colon, name = reference.rpartition(":")
    if not colon or not name.isidentifier():
        path, name = reference, "job"
    if not os.path.isfile(path):
        raise UsageError(f"{path} is not a file. Name the Python file that defines the job, as FILE.py[:NAME].")
    names = vars(_execute(path))
    job = names.get(name)
    if isinstance(job, Job):
        return job
    problem = f"{name} in {path} is not a fastmr.Job" if name in names else f"{path} defines no {name!r}"
    choices = [f"{path}:{other}" for other, value in names.items() if isinstance(value, Job)]
    cure = f"Use {' or '.join(choices)}" if choices else f"Add a line such as `{name} = fastmr.Job(mapper, reducer)`"
    raise UsageError(f"{problem}. {cure}.")


def _execute(path: str) -> ModuleType:
    """Run the file as Python runs a script, with its folder on the path, but not as `__main__`.

    The module is pickled by value, so that its functions reach the workers without running the file again there.
    """
    import cloudpickle

    loader = SourceFileLoader(MODULE, os.path.abspath(path))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = module_from_spec(spec)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        exec(compile(loader.get_data(loader.path), loader.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        import traceback

        own_frames = error.__traceback__ and error.__traceback__.tb_next
        story = "".join(traceback.format_exception(type(error), error, own_frames))
        raise UsageError(f"{path} could not be loaded:\n{story.rstrip()}") from None
    cloudpickle.register_pickle_by_value(module)
    return module
