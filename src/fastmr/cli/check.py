"""`fastmr check`."""

import json
import sys
from contextlib import redirect_stdout

from fastmr import checking
from fastmr.checking.examination import OPTIONS
from fastmr.cli.parser import Parser, spooled
from fastmr.cli.run import add_job_arguments, load_input_format, load_job


def check(parser: Parser) -> int:
    parser.epilog = "Exit status: 0 if all three conditions hold, 1 if one fails, 2 on an error."
    add_job_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as one JSON object")
    parser.add_argument("--sample", metavar="SIZE", help="input to run (default: 16MB, or less if the job is slow)")
    parser.add_argument("--slots", type=int, metavar="N", help="predict for this many slots (default: this machine's)")
    parser.add_run_flags(only=OPTIONS)
    args = parser.parse()
    options = {name: value for name, value in parser.options(args).items() if name in OPTIONS}
    with redirect_stdout(sys.stderr):  # Whatever the job's file prints is not a result.
        job, reader = load_job(args.job), load_input_format(args.input_format)
        with spooled(args.inputs, options) as paths:
            findings = checking.check(job, reader(paths), sample=args.sample, slots=args.slots, **options)
    print(json.dumps(findings.to_dict(), indent=2) if args.json else findings)
    return 0 if findings.holds else 1
