"""Seconds spent on each page. visits.jsonl has a line that is cut short, and one without `seconds`."""

import fastmr


def seconds_by_page(offset, visit):
    yield visit["page"], visit["seconds"]


job = fastmr.Job(seconds_by_page, sum)
