"""`fastmr.check`: tests on a sample whether a job is right under splitting and whether it will scale."""

from fastmr.checking.examination import check

__all__ = ["check"]
