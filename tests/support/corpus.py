"""Documents for the tests of dedup."""

import json
from pathlib import Path


def words(rng, count):
    return rng.randbytes(3 * count).hex(" ", 3).split()


def planted(rng, originals):
    """Texts, and for each the index of its original. One in four is a copy, exact or with another last word."""
    texts, sources = [], []
    for _ in range(originals):
        sources.append(len(texts))
        texts.append(" ".join(words(rng, 60)))
        if rng.random() < 1 / 3:
            sources.append(source := rng.choice(sources))
            texts.append(rng.choice([texts[source], f"{texts[source][:-6]}other"]))
    return texts, sources


def json_lines(texts, start=0):
    return [json.dumps({"id": n, "text": text}).encode() + b"\n" for n, text in enumerate(texts, start)]


def survivors(output):
    return b"".join(part.read_bytes() for part in sorted(Path(output).glob("part-*")))


def side_rows(output, name):
    files = sorted(Path(output).glob(f"_side/{name}-*"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
