"""A random program of several rounds. A task's output is one number that depends on all that it read."""

from zlib import crc32


def value(*parts):
    return crc32(repr(parts).encode())


class RoundSpec:
    def __init__(self, rng, number, last):
        self.number, self.last = number, last
        self.reducers = rng.choice([0, 1, 3, 8])
        self.sampled = bool(self.reducers) and rng.random() < 0.2
        self.random_maps = {index for index in range(30) if rng.random() < 0.2} if rng.random() < 0.3 else set()
        self.poison = rng.randrange(3) if rng.random() < 0.03 else None
        """A map that always raises."""
        self.bad_records = {index: rng.randint(1, 2) for index in range(30) if rng.random() < 0.05}
        """Map -> how many of its records crash the interpreter."""
        self.read = not last and rng.random() < 0.2
        """The program reads the round's pairs."""
        self.final = "reduce" if self.reducers else "map"
        self.keep = b"" if last else b"/kept/round-%d" % number


class Program:
    def __init__(self, rng):
        count = rng.choice([1, 1, 2, 4])
        self.rounds = [RoundSpec(rng, number, number == count) for number in range(1, count + 1)]
        self.files = [b"/in/%02d" % index for index in range(rng.choice([0, 1, 2, 5, 12, 30]))]
        self.skip_limit = rng.choice([3, 100, 100])

    def sequential(self, files):
        """The last round's output and the records skipped in all, or None if a map is random."""
        values, skipped = [value(path) for path in files], 0
        for round in self.rounds:
            if round.random_maps & set(range(len(values))):
                return None
            skipped += sum(round.bad_records.get(index, 0) for index in range(len(values)))
            values = [value(index, each) for index, each in enumerate(values)]
            values = [value(index, values) for index in range(round.reducers)] if round.reducers else values
        return values, skipped
