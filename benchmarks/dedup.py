"""`fastmr dedup`, with 5-word shingles and 14 bands of 8.

kernel    fastmr.MinHash beside rensa and datasketch, where they are installed, on one core
natural   beside datatrove, on passages of prose: as many as the prose has, up to --size
random    the same on random draws of its words, which a tokeniser's cache helps less
large     time and peak memory in --memory 256MB: at a fifth of --large, at all of it, and when half of it is copies
"""

import gzip
import json
import os
import random
import re
import statistics
import string
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import count, islice, repeat
from pathlib import Path

import inputs
import numpy as np
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace

import fastmr
from fastmr.sizes import parse_size

FILES = 8
PERMUTATIONS = 112
COPIES_TARGET, PEER_TARGET, RATE_TARGET = 1.3, 40, 20
COPIES = {"none": "all distinct", "exact": "half identical", "near": "half nearly identical", "twice": "each twice"}


def passages(prose, rng):
    """Of 100 to 700 words, each with the white space after it."""
    words = iter(re.findall(r"\S+\s*", prose))
    while len(passage := list(islice(words, rng.randrange(100, 700)))) >= 100:
        yield passage


def draws(prose, rng):
    words = [word + " " for word in prose.split()]
    while True:
        yield rng.choices(words, k=rng.randrange(100, 700))


def planted_corpus(folder, originals, size, rng):
    """After the originals come a quarter as many copies, most with one word in 100 changed. Gives the originals."""
    texts, total = [], 0
    while total < 0.8 * size and (text := next(originals, None)):
        texts.append(text)
        total += sum(map(len, text))
    copies = [list(text) for text in rng.choices(texts, k=len(texts) // 4)]
    for copy in copies[len(copies) // 4 :]:
        for place in rng.sample(range(len(copy)), len(copy) // 100):
            copy[place] = "changed "
    lines = [json.dumps({"id": str(n), "text": "".join(text)}) + "\n" for n, text in enumerate(texts + copies)]
    folder.mkdir()
    for n in range(FILES):
        (folder / f"{n}.jsonl").write_text("".join(lines[len(lines) * n // FILES : len(lines) * (n + 1) // FILES]))
    return lines[: len(texts)]


def large_corpus(folder, prose, size, copies):
    """Each file has the same draws of words in another cipher. Gives the number of distinct documents."""
    rng, texts, total = random.Random(1), [], 0
    for words in draws(re.sub(r"[^\w ]", " ", prose[:4_000_000], flags=re.ASCII), rng):
        texts.append("".join(words).encode())
        if (total := total + len(texts[-1])) >= min(size // FILES, 40_000_000):
            break
    common = min(texts, key=lambda text: abs(len(text) - total / len(texts)))
    files, block, letters = round(size / total), b"\n".join(texts), string.ascii_lowercase.encode()
    ciphers = [bytes.maketrans(letters, bytes(rng.sample(letters, len(letters)))) for _ in range(files)]
    distinct = files * len(texts)
    if copies == "twice":
        ciphers = 2 * ciphers[: files // 2]
        distinct = files // 2 * len(texts)
    elif copies != "none":
        distinct = files * ((len(texts) + 1) // 2) + 1
    if not folder.exists():
        remove(unfinished := folder.with_name("unfinished"))
        unfinished.mkdir(parents=True)
        serials = count() if copies == "near" else repeat(0)
        for number, cipher in enumerate(ciphers):
            own = block.translate(cipher).split(b"\n")
            if copies in ("exact", "near"):
                own[1::2] = [common + b"%d" % next(serials) for _ in own[1::2]]
            (unfinished / f"{number:04}.jsonl").write_bytes(b"".join(b'{"text": "%b"}\n' % text for text in own))
        unfinished.rename(folder)
    return distinct


def run_fastmr(corpus, output, args, *flags, watch=False):
    """The run of median time. The last one's output stays."""
    usages = []
    for _ in range(args.runs):
        remove(output)
        command = [*FASTMR, "dedup", corpus, "-o", output, "--workers", args.workers, "--no-fsync", "--quiet", *flags]
        usages.append(measure(command, watch=watch))
    return sorted(usages, key=lambda usage: usage.seconds)[args.runs // 2]


def stored_size(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def lines_of(files):
    return [line for file in sorted(files) for line in file.read_text().splitlines(keepends=True)]


def race(name, prose, folder, args):
    rng, corpus, output = random.Random(1), folder / "corpus", folder / "output"
    originals = planted_corpus(corpus, (passages if name == "natural" else draws)(prose, rng), args.size, rng)
    size, usage = stored_size(corpus), run_fastmr(corpus, output, args)
    kept = lines_of(output.glob("part-*"))
    assert kept[: len(originals)] == originals and len(kept) <= 1.0025 * len(originals), "wrong survivors"
    rows = [["fastmr", f"{usage.seconds:.2f}", f"{size / 1e6 / usage.seconds / args.workers:.1f}", len(kept), "", ""]]
    remove(output)
    if args.peer_python:
        script = Path(__file__).with_name("dedup_datatrove.py")
        quietly = ["sh", "-c", 'log=$1; shift; "$@" 2>"$log" || { tail "$log" >&2; exit 1; }', "sh", folder / "log"]
        peer = measure([*quietly, args.peer_python, script, corpus, output, args.workers])
        share = sum(float(file.read_text()) for file in output.glob("tokeniser-*")) / peer.cpu_seconds
        rate, left = size / 1e6 / peer.seconds / args.workers, len(lines_of(output.glob("kept/*")))
        rows[0][-1] = f"{peer.seconds / usage.seconds:.0f} ({peer.seconds * (1 - share) / usage.seconds:.0f})"
        rows.append(["datatrove", f"{peer.seconds:.1f}", f"{rate:.2f}", left, f"{share:.0%}", ""])
        remove(output)
    remove(corpus)
    print(f"{name}: {show_size(size)}, {len(originals):,} originals and {len(originals) // 4:,} copies.")
    print(f"Targets: {PEER_TARGET} times datatrove, and {RATE_TARGET} MB/s a core.\n")
    columns = ["Seconds", "MB/s a core", "Kept", "CPU time in the tokeniser", "Times faster (without the tokeniser)"]
    print(table(["Engine", *columns], rows))


def run_large(prose, folder, args, size, copies):
    corpus, output = (args.keep or folder) / f"{copies}-{size}", folder / "output"
    distinct = large_corpus(corpus, prose, size, copies)
    subprocess.run(["cat", *corpus.iterdir()], stdout=subprocess.DEVNULL, check=True)  # into the page cache
    usage = run_fastmr(corpus, output, args, "--memory", "256MB", watch=True)
    kept = json.loads((output / "_report.json").read_text())["counters"]["output.records"]
    assert kept == distinct, f"kept {kept} of {distinct} distinct documents"
    size = stored_size(corpus)
    remove(output)
    if not args.keep:
        remove(corpus)
    return size, usage


def large(name, prose, folder, args):
    print(f"large: with --memory 256MB. Targets: flat memory, and copies take {COPIES_TARGET} times as long at most.\n")
    runs = [("none", *run_large(prose, folder, args, args.large // 5, "none"))]
    runs += [(copies, *run_large(prose, folder, args, args.large, copies)) for copies in ["none", *args.copies]]
    base, rows = runs[1][2].seconds, []
    for copies, size, usage in runs:
        times = (
            f"{usage.seconds:.1f}",
            f"{size / 1e6 / usage.seconds / args.workers:.0f}",
            f"{usage.seconds / base:.2f}",
        )
        rows.append([COPIES[copies], show_size(size), *times, show_size(usage.memory)])
    print(table(["Documents", "Input", "Seconds", "MB/s a core", "Ratio", "Peak memory, all processes"], rows))


def shingled(texts):
    """What a library needs first. This normalises less than fastmr does."""
    for text in texts:
        words = text.lower().split()
        yield list(map(" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False)))


def kernel(name, prose, folder, args):
    texts = ["".join(words) for words in passages(prose[:2_000_000], random.Random(1))]
    shingles, entrants = list(shingled(texts)), {}
    for label, minhash in ("fastmr", fastmr.MinHash()), ("fastmr, portable path", fastmr.MinHash(_portable=True)):
        entrants[label, "text"] = lambda minhash=minhash: list(map(minhash.buckets, texts))
    assert len({tuple(sign()) for sign in entrants.values()}) == 1
    if find_spec("rensa"):
        from rensa import RMinHash

        def rensa(sets):
            return RMinHash.digest_matrix_from_token_sets(sets, PERMUTATIONS, 1)

        hashes = np.array([hash(shingle) for own in shingles for shingle in own]).view(np.uint64)
        bounds = np.cumsum([0, *map(len, shingles)]).astype(np.uint64)
        entrants["rensa", "text"] = lambda: rensa(list(shingled(texts)))
        entrants["rensa", "ready shingles"] = lambda: rensa(shingles)
        entrants["rensa", "ready hashes"] = lambda: RMinHash.digest_matrix_from_flat_token_hashes(
            hashes, bounds, PERMUTATIONS, 1
        )
    if find_spec("datasketch"):
        from datasketch import MinHash

        entrants["datasketch", "text"] = lambda: MinHash.bulk(
            ([shingle.encode() for shingle in own] for own in shingled(texts)), num_perm=PERMUTATIONS
        )

    def seconds(sign):
        start = time.process_time()
        signatures = sign()
        assert (len(signatures) if isinstance(signatures, list) else signatures.len()) == len(texts)
        return time.process_time() - start

    size = sum(len(text.encode()) for text in texts)
    rows = [
        [*labels, f"{size / 1e6 / statistics.median(seconds(sign) for _ in range(args.runs)):.0f}"]
        for labels, sign in entrants.items()
    ]
    print(f"kernel: {PERMUTATIONS} hashes for each document. Target: the fastest from text.\n")
    print(table(["Kernel", "From", "MB of text a second"], rows))


EXPERIMENTS = {"kernel": kernel, "natural": race, "random": race, "large": large}


def main():
    parser = argument_parser(__doc__, EXPERIMENTS, size="100MB")
    parser.add_argument("--large", default="5GB", help="the input of large (default: 5GB)")
    kinds = list(COPIES)[1:]
    parser.add_argument("--copies", nargs="*", choices=kinds, default=kinds, help="that large tries (default: all)")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs of large for later runs")
    parser.add_argument("--peer-python", help="a Python with datatrove[processing], spacy and orjson, which runs once")
    args = parser.parse_args()
    args.large = parse_size(args.large, base=1000)
    if args.text is None and not inputs.DICTIONARY.exists():
        sys.exit("This needs prose: install Debian's dict-gcide, or give --text FILE.")
    content = args.text.read_bytes() if args.text else gzip.decompress(inputs.DICTIONARY.read_bytes())
    os.environ["HF_HUB_OFFLINE"] = "1"
    with workspace(args.folder) as folder:
        for name in args.names or EXPERIMENTS:
            EXPERIMENTS[name](name, content.decode(errors="replace"), folder, args)


if __name__ == "__main__":
    main()
