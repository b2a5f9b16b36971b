"""An input of your own: a SQLite table, read in ranges of row ids."""

import sqlite3
from contextlib import closing
from pathlib import Path

import fastmr


class SqliteTable(fastmr.Input):
    """Rows as (rowid, dict). Every host must see the database at the same path."""

    def __init__(self, path, table):
        self.path = Path(path).absolute()
        self.table = '"' + table.replace('"', '""') + '"'

    def connect(self):
        return closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True))

    def splits(self, split_size):
        with self.connect() as database:
            first, last = database.execute(f"select min(rowid), max(rowid) from {self.table}").fetchone()
        if first is None:
            return
        size = self.path.stat().st_size
        count = size // split_size + 1
        step = (last - first) // count + 1
        for start in range(first, last + 1, step):
            yield fastmr.Split(str(self.path), start, size // count, detail=min(start + step - 1, last))

    def read(self, split):
        query = f"select rowid, * from {self.table} where rowid between ? and ? order by rowid"
        with self.connect() as database:
            rows = database.execute(query, (split.start, split.detail))
            names = [column[0] for column in rows.description[1:]]
            for rowid, *fields in rows:
                yield rowid, dict(zip(names, fields, strict=True))
