"""A subcommand for each job in `fastmr.jobs`."""

import sys
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fastmr
from fastmr import jobs
from fastmr.cli.dedup_summary import summary
from fastmr.cli.parser import Parser, spooled
from fastmr.jobs.documents import FORMATS, by_name
from fastmr.jobs.file_kinds import kind_of, table


def index(parser: Parser) -> None:
    parser.add_inputs()
    _add_encoding(parser)
    with _parsed(parser) as (args, paths, options):
        jobs.index(fastmr.Text(paths, **_given(args, "encoding")), args.output, **options)


def urls(parser: Parser) -> None:
    parser.add_inputs("LOG")
    with _parsed(parser) as (args, paths, options):
        jobs.urls(paths, args.output, **options)


def distinct(parser: Parser) -> None:
    parser.add_inputs()
    with _parsed(parser) as (args, paths, options):
        jobs.distinct(paths, args.output, **options)


def dedup(parser: Parser) -> None:
    parser.add_inputs()
    parser.add_argument("--field", metavar="NAME", help="that holds the text (default: text)")
    parser.add_argument("--exact", action="store_true", help="remove only documents whose text is equal")
    parser.add_argument("--ngram", type=int, metavar="N", help="words in a shingle (default: 5)")
    parser.add_argument("--bands", type=int, metavar="N", help="more bands match less similar texts (default: 14)")
    parser.add_argument("--rows", type=int, metavar="N", help="hashes in a band; more match fewer texts (default: 8)")
    parser.add_argument(
        "--verify", type=float, metavar="S", help="remove a document only if it is this similar to its survivor, as 0.7"
    )
    _add_encoding(parser)
    _add_formats(parser, "jsonl", "parquet")
    with _parsed(parser, rounds=True, keeps_format=True) as (args, paths, options):
        likeness = _given(args, "ngram", "bands", "rows", "verify")
        if args.exact and likeness:
            parser.error(f"--exact takes no --{next(iter(likeness))}")
        input: Any = paths
        if args.input_format or args.encoding:
            kind = args.input_format or kind_of(paths).replace("text", "jsonl")
            input = by_name(paths, kind, **_given(args, "encoding"))
        settings = _given(args, "field", "output_format")
        result = jobs.dedup(input, args.output, exact=args.exact, **settings, **likeness, **options)
    if options.get("progress") is not False:
        print(*summary(result.counters, args.output), sep="\n", file=sys.stderr)


def shuffle(parser: Parser) -> None:
    parser.add_inputs()
    parser.add_argument("--seed", type=int, metavar="N", help="another number gives another order (default: 0)")
    parser.add_argument("--no-header", dest="header", action="store_false", default=None, help="CSV files have none")
    _add_csv_layout(parser)
    _add_encoding(parser)
    _add_formats(parser, *FORMATS)
    with _parsed(parser, rounds=True, keeps_format=True) as (args, paths, options):
        input = by_name(paths, args.input_format, **_given(args, "header", "delimiter", "skip_rows", "encoding"))
        jobs.shuffle(input, args.output, **_given(args, "seed", "output_format"), **options)


def terms(parser: Parser) -> None:
    parser.add_inputs("PAGES")
    parser.add_argument("--top", type=int, metavar="N", help="words for each host (default: 20)")
    with _parsed(parser) as (args, paths, options):
        jobs.terms(paths, args.output, **_given(args, "top"), **options)


def backlinks(parser: Parser) -> None:
    _add_edges(parser, "LINKS")
    with _parsed(parser) as (args, paths, options):
        settings = _given(args, "header", "encoding")
        jobs.backlinks(jobs.EdgeList(paths, **settings) if settings else paths, args.output, **options)


def components(parser: Parser) -> None:
    _add_graph(parser)
    with _parsed(parser, rounds=True) as (args, paths, options):
        edges = jobs.EdgeList(paths, **_given(args, "header", "encoding"))
        jobs.components(edges, args.output, vertices=args.vertices, **options)


def pagerank(parser: Parser) -> None:
    _add_graph(parser)
    parser.add_argument("--undirected", action="store_true", help="each edge links both ways")
    parser.add_argument("--damping", type=float, metavar="D", help="the chance of following a link (default: 0.85)")
    parser.add_argument("--tolerance", type=float, metavar="T", help="stop at this total change (default: 1e-6)")
    parser.add_argument("--iterations", type=int, metavar="N", help="take exactly this many steps")
    with _parsed(parser, rounds=True) as (args, paths, options):
        edges = jobs.EdgeList(paths, **_given(args, "header", "encoding"))
        settings = _given(args, "vertices", "undirected", "damping", "tolerance", "iterations")
        jobs.pagerank(edges, args.output, **settings, **options)


def join(parser: Parser) -> None:
    parser.add_argument("inputs", nargs=2, metavar="TABLE", help="left, then right: CSV, JSON Lines or Parquet files")
    parser.add_argument("--on", required=True, metavar="COLUMN", help="the column to join on")
    parser.add_argument("--right-on", metavar="COLUMN", help="its name in the right table, if that differs")
    parser.add_argument("--how", metavar="KIND", help="inner, left, right or outer (default: inner)")
    _add_csv_layout(parser)
    parser.add_argument("--strip", action="store_true", default=None, help="drop the spaces around CSV fields")
    _add_encoding(parser)
    with _parsed(parser, rounds=True) as (args, paths, options):
        settings = _given(args, "delimiter", "skip_rows", "strip", "encoding")
        left, right = (table(path, **settings) if settings else path for path in paths)
        jobs.join(left, right, args.output, **_given(args, "on", "right_on", "how"), **options)


def _add_formats(parser: Parser, *kinds: str) -> None:
    parser.add_argument(
        "--input-format", choices=kinds, metavar="FORMAT", help=f"{', '.join(kinds)} (default: by the files' names)"
    )
    parser.add_argument(
        "--output-format", metavar="FORMAT", help="the input's with another compression, as jsonl.zst or jsonl.gz:9"
    )


def _add_csv_layout(parser: Parser) -> None:
    parser.add_argument("--delimiter", metavar="CHAR", help="between the fields of a CSV file")
    parser.add_argument("--skip-rows", type=int, metavar="N", help="lines above the header of a CSV file")


def _add_encoding(parser: Parser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="of the input, such as cp1252 or utf-16 (default: utf-8)")


def _add_edges(parser: Parser, metavar: str) -> None:
    parser.add_inputs(metavar)
    parser.add_argument(
        "--header",
        action=BooleanOptionalAction,
        help="an edge list's first row names the columns (default: by its words)",
    )
    _add_encoding(parser)


def _add_graph(parser: Parser) -> None:
    _add_edges(parser, "EDGES")
    parser.add_argument("--vertices", metavar="FILE", help="one vertex a line, to include those that have no edge")


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of the arguments that were given, so that the defaults stay with the jobs."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


@contextmanager
def _parsed(
    parser: Parser, *, rounds: bool = False, keeps_format: bool = False
) -> Iterator[tuple[Namespace, list[str], dict[str, Any]]]:
    """Add the output and the run flags, and parse. Gives the arguments, the input paths and the options."""
    parser.add_output()
    parser.add_run_flags(without=["map_tasks"] * rounds + ["output_format"] * keeps_format)
    args = parser.parse()
    options = parser.options(args)
    if options.get("reducers") == 0:
        parser.error(f"{parser.command} needs at least one reducer")
    if rounds:
        del options["_command"]  # No command line reruns one task of one round.
    with spooled(args.inputs, options) as paths:
        yield args, paths, options
