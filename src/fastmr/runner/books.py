"""What a round has committed, and what follows from it: counters, skipped records, boundaries and output files.

Only the last commit of each task counts, so counters are exact however often a task ran.
"""

from collections import Counter
from collections.abc import Iterator

import msgspec

from fastmr.errors import InputError
from fastmr.options import Options
from fastmr.runner import journal
from fastmr.runner.output import Claim
from fastmr.runner.plan import Plan
from fastmr.storage.destination import staged_name
from fastmr.task import sampling
from fastmr.task.spec import Done, Kind, Skipped


class Books:
    def __init__(self, plan: Plan, claim: Claim, options: Options) -> None:
        self.history = claim.journal.history
        self.final_kind: Kind = "reduce" if plan.reducers else "map"
        """The tasks that write the parts."""
        self._plan = plan
        self._claim = claim
        self._limit = options.skip_bad_records
        self._samples: dict[int, list[tuple[bytes, float]]] = {}
        self._skipped = sum(len(commit.done.skipped) for commit in self.history.commits.values())
        if not self.history.publishing:
            self._drop_damaged()

    def _drop_damaged(self) -> None:
        """Forget the commits whose staged files did not survive the interruption."""
        commits = self.history.commits
        damaged = [key for key, commit in commits.items() if self.sizes(commit.serial, commit.done) != commit.sizes]
        if any(kind != self.final_kind for kind, _ in damaged):
            self.undo_reduces()  # Without the map's digest, nothing could show that they had read the same output.
        for key in damaged:
            self._forget(*key)

    @property
    def samples(self) -> list[int]:
        """The sample tasks that have to run."""
        return list(self._plan.samples) if self.history.boundaries is None else []

    @property
    def has_output(self) -> bool:
        return any(kind == self.final_kind for kind, _ in self.history.commits)

    def sizes(self, serial: int, done: Done) -> list[int] | None:
        """Those of the attempt's staged files, or None if one is missing."""
        sizes = [self._claim.destination.size(staged_name(self._claim.token, serial, name)) for name in done.files]
        return None if None in sizes else [size or 0 for size in sizes]

    def commit(self, kind: Kind, index: int, serial: int, local: bool, done: Done, sizes: list[int]) -> None:
        if kind == "sample":
            self._samples[index] = done.sample
            return
        self._forget(kind, index)
        self._skipped += len(done.skipped)
        self.check_skips(0, done.skipped[-1].error if done.skipped else "")
        kept = msgspec.structs.replace(done, profile=b"")
        self._claim.journal.append(journal.Commit(kind, index, serial, local, kept, sizes))

    def undo_reduce(self, index: int) -> None:
        self._forget("reduce", index)
        self._claim.journal.append(journal.Undone(index))

    def undo_reduces(self) -> None:
        for index in range(self._plan.reducers):
            self.undo_reduce(index)

    def _forget(self, kind: Kind, index: int) -> None:
        if earlier := self.history.commits.pop((kind, index), None):
            self._skipped -= len(earlier.done.skipped)

    def check_skips(self, more: int, last_error: str) -> None:
        if self._skipped + more > self._limit:
            raise InputError(
                f"More than {self._limit:,} records are bad. Repair them, or raise skip_bad_records "
                f"(--skip-bad-records). The last one: {last_error}"
            )

    def boundaries(self) -> list[bytes]:
        """For the maps, once the sample tasks have committed."""
        if self.history.boundaries is None:
            samples = [self._samples.pop(index) for index in sorted(self._samples)]
            self._claim.journal.append(
                journal.Boundaries(sampling.boundaries(samples, self._plan.reducers) if samples else [])
            )
        return self.history.boundaries or []

    def note_printed(self, heading: str, stdout: str, stderr: str) -> None:
        for stream, text in (("stdout", stdout), ("stderr", stderr)):
            if text:
                with open(self._claim.printed_path, "a", encoding="utf-8") as file:
                    file.write(f"==> {heading}, {stream} <==\n{text.removesuffix(chr(10))}\n")

    def counters(self) -> dict[str, int]:
        totals = Counter({"map.local_tasks": 0, "map.remote_tasks": 0})
        for commit in self.history.commits.values():
            totals.update(commit.done.counters)
            if commit.kind == "map":
                totals["map.local_tasks" if commit.local else "map.remote_tasks"] += 1
        return dict(sorted(totals.items()))

    def files(self) -> dict[str, int]:
        """Each output file, in task order, with the serial of the attempt that staged it."""
        return {name: commit.serial for commit in self._in_order() for name in commit.done.files}

    def skipped(self) -> Iterator[Skipped]:
        return (record for commit in self._in_order() for record in commit.done.skipped)

    def _in_order(self) -> Iterator[journal.Commit]:
        return (self.history.commits[key] for key in sorted(self.history.commits))
