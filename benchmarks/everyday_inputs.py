"""The inputs of the everyday races. At a `scale` of 1 the events take 560 MB as JSON Lines."""

import shutil

import duckdb
import inputs
from isal import igzip

EVENTS, USERS, SALES, ITEMS, EDGES, VERTICES = 4_000_000, 300_000, 50_000_000, 1_000_000, 5_000_000, 500_000


def make(name, folder, scale, text=None):
    """Write the input with this name into `folder`, unless it is there, and return its path."""
    path = folder / name
    if path.exists():
        return path
    if name == "prose":
        return inputs.prose(path, int(240e6 * scale), text)
    if name == "events.jsonl.gz":
        with make("events.jsonl", folder, scale).open("rb") as plain, igzip.open(path, "wb") as packed:
            shutil.copyfileobj(plain, packed, 1 << 20)
        return path
    users, items, vertices = (max(int(count * scale), 10) for count in (USERS, ITEMS, VERTICES))
    events = f"""select 'user' || below(i, 1, 2, {users}) as visitor,
        1700000000 + i * 604800 // {int(EVENTS * scale)} as ts,
        '/catalogue/' || below(i, 2, 4, 50000) as path, if(below(i, 3, 1, 20) = 0, 404, 200) as status,
        below(i, 4, 1, 100000) as bytes, below(i, 5, 1, 90000) / 100 as ms,
        'Browser/' || below(i, 6, 1, 30) || '.0 (X11; Linux x86_64)' as agent from range({int(EVENTS * scale)}) t(i)"""
    query, settings = {
        "events.jsonl": (events, "format json"),
        "events.csv": (events, "format csv"),
        "users.csv": (
            f"select 'user' || i as visitor, 'Name ' || i as name, i % 190 as region from range({users}) t(i)",
            "format csv",
        ),
        "sales.parquet": (
            f"""select below(i, 1, 1, {items}) as item, below(i, 2, 1, 10000) as cents
            from range({int(SALES * scale)}) t(i)""",
            "format parquet, row_group_size 1000000",
        ),
        "edges.txt": (
            f"""select distinct below(i, 1, 1, {vertices}) a, below(i, 2, 3, {vertices}) b
            from range({int(EDGES * scale)}) t(i) order by a, b""",
            "delimiter ' ', header false",
        ),
    }[name]
    # A number below `top` that depends on the row and the stream alone. A higher power favours the low ones.
    below = "create macro below(i, stream, power, top) as floor((hash(i * 8 + stream) / 2^64) ^ power * top)::bigint"
    with duckdb.connect() as database:
        database.execute(f"set enable_progress_bar = false; {below}; copy ({query}) to '{path}' ({settings})")
    return path
