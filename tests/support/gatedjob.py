"""A job that a test can watch and steer through files in a shared folder, and the script that runs it.

Each attempt records its start in `started/`. It then fails if `fail-PHASE` exists, and waits while `hold-PHASE` does.
A gate may be narrowed to one host, as `hold-map@h1`, or to one task, as `hold-map-3`.
The reducer lists its values, so the output shows a record that is lost, doubled or out of order.
"""

import json
import random
import socket
import sys
import time
from pathlib import Path

import fastmr


class Gated:
    def __init__(self, gates, phase, function):
        self.gates, self.phase, self.function = Path(gates), phase, function

    def setup(self):
        context, host = fastmr.context(), socket.gethostname()
        (self.gates / "started" / f"{self.phase} {context.task} {host} {time.time_ns()}").touch()
        gates = [self.phase, f"{self.phase}@{host}", f"{self.phase}-{context.task}"]
        if any((self.gates / f"fail-{gate}").exists() for gate in gates):
            raise RuntimeError("told to fail")
        while any((self.gates / f"hold-{gate}").exists() for gate in gates):
            time.sleep(0.02)

    def __call__(self, key, value):
        return self.function(key, value)


def by_word(_, line):
    number, *words = line.split()
    fastmr.counter("lines").add()
    return [(word, number) for word in words]


def padded(offset, line):
    return [(word, number.ljust(5000)) for word, number in by_word(offset, line)]


def by_chance(_, line):
    return [(random.SystemRandom().randrange(1000), line.split()[0])]


def listing(key, values):
    return [(key, " ".join(map(str.strip, values)))]


if __name__ == "__main__":
    gates, mapper, input, output, options = json.loads(sys.argv[1])
    job = fastmr.Job(Gated(gates, "map", globals()[mapper]), Gated(gates, "reduce", listing))
    try:
        print(json.dumps(dict(job.run(input, output, **options).counters)))
    except fastmr.Error as error:
        sys.exit(str(error))
