"""The classic MapReduce applications, ready to call. They use only public names.

Every job takes its input, an output folder and the options of `Job.run`, and returns the `Result`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastmr.jobs.distinct_lines import distinct
from fastmr.jobs.edge_lists import EdgeList
from fastmr.jobs.inverted_index import index
from fastmr.jobs.reverse_links import backlinks
from fastmr.jobs.shuffled_records import shuffle
from fastmr.jobs.term_vectors import terms
from fastmr.jobs.url_frequency import urls

if TYPE_CHECKING:
    from fastmr.jobs.connected_components import components
    from fastmr.jobs.duplicate_documents import dedup
    from fastmr.jobs.page_rank import pagerank
    from fastmr.jobs.table_join import join

_ON_ARROW = {
    "components": "connected_components",
    "dedup": "duplicate_documents",
    "join": "table_join",
    "pagerank": "page_rank",
}

__all__ = [
    "EdgeList",
    "backlinks",
    "components",
    "dedup",
    "distinct",
    "index",
    "join",
    "pagerank",
    "shuffle",
    "terms",
    "urls",
]


def __getattr__(name: str) -> Any:
    """The jobs that need pyarrow are imported on first use, so that the others start without it."""
    if name not in _ON_ARROW:
        raise AttributeError(f"module 'fastmr.jobs' has no attribute {name!r}")
    return getattr(import_module(f"fastmr.jobs.{_ON_ARROW[name]}"), name)


def __dir__() -> list[str]:
    return __all__
