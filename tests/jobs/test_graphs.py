import math
import random
import runpy
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support.model import in_order

import fastmr
from fastmr import jobs
from fastmr.jobs import link_blocks, page_rank
from fastmr.task import batch_reducing

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pagerank.py"))


def edge_text(edges):
    return "".join(f"{one} {other}\n" for one, other in edges)


def flood(edges):
    groups = {vertex: {vertex} for edge in edges for vertex in edge}
    for one, other in edges:
        merged = groups[one] | groups[other]
        groups.update(dict.fromkeys(merged, merged))
    return {vertex: min(group, key=in_order) for vertex, group in groups.items()}


def test_components_of_a_weighted_edge_list_with_its_vertex_list(answer, write):
    edges = write("graph.e", "5 3 0.5\n3 8 0.1\n9 8 0.7\n7 2 0.2\n4 7 0.9\n")
    vertices = write("graph.v", "2\n3\n4\n5\n6\n7\n8\n9\n")
    found = answer(jobs.components, edges, vertices=vertices, inline=False)
    assert found == {2: 2, 4: 2, 7: 2, 3: 3, 5: 3, 8: 3, 9: 3, 6: 6}


@pytest.mark.parametrize(
    ("edges", "undirected", "in_256ths"),
    [
        ("1 2 0.9\n1 3 0.1\n2 3 0.5\n3 1 0.3\n", False, [81, 55, 83, 37]),  # After one: 72, 56, 88, 40.
        ("1 2 0.9\n3 2 0.1\n", True, [63, 93, 63, 37]),  # After one: 56, 104, 56, 40.
    ],
)
def test_two_iterations_of_pagerank_ignore_weights_and_share_out_a_lone_vertex(
    answer, write, edges, undirected, in_256ths
):
    settings = {"vertices": write("graph.v", "1\n2\n3\n4\n"), "undirected": undirected}
    ranks = answer(jobs.pagerank, write("graph.e", edges), damping=0.5, iterations=2, **settings)
    assert ranks == pytest.approx({vertex: share / 256 for vertex, share in enumerate(in_256ths, 1)})


@pytest.mark.parametrize("seed", range(12))
def test_components_of_random_graphs_with_loops_repeats_and_names(answer, write, seed):
    chance = random.Random(seed)
    vertices = [*range(-5, chance.randrange(1, 150)), *(f"v{n}" for n in range(seed % 3 * 20))]
    edges = [chance.choices(vertices, k=2) for _ in range(chance.randrange(1, len(vertices)))]
    edges += [edges[0][::-1], edges[0], [999, 999], [edges[0][0]] * 2]
    graph = jobs.EdgeList(write("edges", edge_text(edges)), header=False)
    assert answer(jobs.components, graph, reducers=1 + seed % 3) == flood(edges)


@pytest.mark.parametrize("shuffled", [True, False])
def test_rounds_follow_the_logarithm_of_a_path(write, tmp_path, shuffled):
    path = list(range(4096))
    if shuffled:
        random.Random(1).shuffle(path)
    result = jobs.components(write("path", edge_text(pairwise(path))), tmp_path / "out")
    lines = [line for part in result.files for line in Path(part).read_text().splitlines()]
    assert sorted(lines) == sorted(f"{vertex}\t0" for vertex in path)
    assert len(result.report["rounds"]) <= 2 * math.log2(len(path)) + 4


def test_lone_vertices_and_empty_graphs(answer, write):
    edges, vertices = write("edges", "2 3\n"), write("vertices", "# all\n1\n2\nisland\n")
    assert answer(jobs.components, edges, vertices=vertices) == {1: 1, 2: 2, 3: 2, "island": "island"}
    assert answer(jobs.components, write("none", "# nothing\n")) == {}
    assert answer(jobs.pagerank, write("none", "")) == {}


def test_pagerank_converges_to_the_solution_of_its_equations(answer, write):
    chance, size = random.Random(3), 40
    edges = [(chance.randrange(size - 8), vertex) for vertex in [*range(size)] * 3]
    links = np.zeros((size, size))
    for source, target in edges:
        links[target, source] = 1
    links[:, links.sum(axis=0) == 0] = 1
    exact = np.linalg.solve(np.eye(size) - 0.7 * links / links.sum(axis=0), np.full(size, 0.3 / size))
    ranks = answer(jobs.pagerank, write("edges", edge_text(edges)), damping=0.7, tolerance=1e-8, reducers=2)
    assert ranks == pytest.approx(dict(enumerate(exact)), rel=1e-6)


@pytest.mark.parametrize("setting", [{"damping": 1}, {"damping": math.nan}, {"tolerance": 0}, {"iterations": 0}])
def test_pagerank_refuses_settings_that_never_end(answer, write, setting):
    with pytest.raises(fastmr.UsageError, match=next(iter(setting))):
        answer(jobs.pagerank, write("edges", "1 2\n"), **setting)


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small graph has hubs, and many batches, pieces and blocks."""
    monkeypatch.setattr(batch_reducing, "BATCH_BYTES", 500)
    monkeypatch.setattr(batch_reducing, "GROUP_BYTES", 600)
    for name, value in ("BLOCK_BITS", 5), ("PLACE_MASK", 31), ("PIECE", 10):
        monkeypatch.setattr(link_blocks, name, value)
    monkeypatch.setattr(page_rank, "BLOCK_BITS", 5)


def graph_with_hubs(spell, links):
    chance = random.Random(links)
    edges = [(chance.randrange(200), chance.randrange(220)) for _ in range(links)]
    edges += [(5, n) for n in range(100)] * 2 + [(n, 170) for n in range(100)] + edges[:20]
    chance.shuffle(edges)
    return [(spell(source), spell(target)) for source, target in edges]


SPELLINGS = {"numbers": lambda n: n * 10**12, "names": "v{}".format, "both": lambda n: f"v{n}" if n % 40 == 9 else n}


@pytest.mark.parametrize(("kind", "links"), [("numbers", 60), ("numbers", 900), ("names", 900), ("both", 200)])
def test_blocks_give_the_ranks_of_the_plain_example(answer, write, small_blocks, kind, links):
    edges = write("edges", edge_text(graph_with_hubs(SPELLINGS[kind], links)))
    settings = {"damping": 0.5, "tolerance": 1e-3, "reducers": 2}
    ranks, plain = answer(jobs.pagerank, edges, **settings), answer(EXAMPLE["pagerank"], edges, **settings)
    assert ranks == pytest.approx(plain, rel=1e-8)
    assert list(ranks) == list(plain)
    assert answer(jobs.pagerank, edges, memory="64KB", **settings) == ranks


@pytest.mark.parametrize("kind", SPELLINGS)
def test_components_with_hubs_in_small_batches(answer, write, small_blocks, kind):
    edges = graph_with_hubs(SPELLINGS[kind], 90)
    assert answer(jobs.components, write("edges", edge_text(edges)), reducers=2) == flood(edges)


def stored(pairs, folder):
    job = fastmr.Job(lambda _, pair: [pair])
    return job.run(fastmr.Items(pairs), folder, output_format="pairs", inline=True, reducers=0, fsync=False)


@pytest.mark.parametrize(
    "spell",
    [lambda n: (n % 3, f"v{n}"), lambda n: [n + 0.5, 2**70 + n, date.fromordinal(n + 1), b"%d" % n, (n,)][n % 5]],
    ids=["tuples", "any"],
)
def test_any_key_is_a_vertex_of_typed_pairs(answer, write, tmp_path, spell):
    numbered = graph_with_hubs(int, 60)
    edges = [(spell(source), spell(target)) for source, target in numbered]
    graph, lone = stored(edges, tmp_path / "graph"), stored([(spell(999), "any value")], tmp_path / "lone")
    found = answer(jobs.components, graph, vertices=fastmr.Pairs(lone.files))
    assert repr(sorted(found.items(), key=in_order)) == repr(
        sorted(flood([*edges, (spell(999),) * 2]).items(), key=in_order)
    )
    ranks = answer(jobs.pagerank, write("edges", edge_text(numbered)), iterations=2)
    typed = answer(jobs.pagerank, fastmr.Pairs(graph.files), iterations=2)
    assert typed == pytest.approx({spell(vertex): rank for vertex, rank in ranks.items()})


@pytest.mark.parametrize(("pair", "message"), [((1, None), "two vertices"), ((1, math.nan), "equal to itself")])
def test_a_missing_vertex_in_typed_pairs_is_refused(answer, tmp_path, pair, message):
    with pytest.raises(fastmr.Error, match=message):
        answer(jobs.components, stored([pair], tmp_path / "graph"), scratch=tmp_path / "scratch")


def test_a_result_in_text_is_an_edge_list(answer, tmp_path):
    edges = fastmr.Job(lambda _, n: [(n, n + 1)]).run(fastmr.Items([5]), tmp_path / "edges", inline=True)
    assert answer(jobs.components, edges) == {5: 5, 6: 5}


def test_ready_jobs_are_steps_of_a_pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmr.driver.run.Run.fetch", lambda *_: pytest.fail("a round was brought to the driver"))
    ages = fastmr.Items([{"name": "a", "age": 30}, {"name": "c", "age": 40}] * 20)
    with fastmr.Pipeline(tmp_path / "out", workers=2) as pipeline:
        edges = pipeline.step(fastmr.Job(lambda _, pair: [tuple(pair)]), fastmr.Items(["ab", "cb"]))
        labels = jobs.components(edges, pipeline)
        ranks = jobs.pagerank(labels, pipeline, iterations=1, damping=0.5)
        monkeypatch.undo()
        rows = pipeline.step(fastmr.Job(lambda name, rank: [(name, {"name": name, "rank": rank})]), ranks)
        joined = jobs.join(pipeline.step(fastmr.Job(), ages), rows, pipeline, on="name")
        assert joined.counters["join.matched_keys"] == 2
        result = pipeline.finish(
            fastmr.Job(lambda name, row: [((name, row["age"], round(6 * row["rank"])), 1)], sum), joined
        )
    assert Path(result.files[0]).read_text() == '["a",30,4]\t20\n["c",40,1]\t20\n'
