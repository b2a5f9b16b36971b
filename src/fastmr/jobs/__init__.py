"""The classic MapReduce applications, ready to call. Each is one short file that uses only public names.

Every job takes its input, an output folder and the options of `Job.run`, and returns the `Result`.
"""

from fastmr.jobs.connected_components import components
from fastmr.jobs.distinct_lines import distinct
from fastmr.jobs.edge_lists import EdgeList
from fastmr.jobs.inverted_index import index
from fastmr.jobs.page_rank import pagerank
from fastmr.jobs.reverse_links import backlinks
from fastmr.jobs.table_join import join
from fastmr.jobs.term_vectors import terms
from fastmr.jobs.url_frequency import urls

__all__ = ["EdgeList", "backlinks", "components", "distinct", "index", "join", "pagerank", "terms", "urls"]
