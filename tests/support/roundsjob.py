"""A pipeline that a test can hold in any round, and the script that runs it. See `gatedjob` for the gates."""

import json
import sys

from gatedjob import Gated

import fastmr

ROUNDS, KEYS = 4, 600


def mix(key, number):
    yield key, number
    yield key * 7 % KEYS, (number * 31 + len(PADDING.value)) % 1000


if __name__ == "__main__":
    gates, output, padding, options = json.loads(sys.argv[1])
    PADDING = fastmr.Broadcast(bytes(padding))
    try:
        with fastmr.Pipeline(output, reducers=4, split_size=1000, backup_tasks=False, **options) as pipeline:
            pairs = fastmr.Items(range(KEYS), per_task=KEYS // 4)
            for number in range(1, ROUNDS + 1):
                reducer = Gated(gates, f"reduce{number}", lambda key, values: [(key, sum(values))])
                pairs = pipeline.step(fastmr.Job(Gated(gates, f"map{number}", mix), reducer), pairs)
            total = sum(number for _, number in pipeline.read(pairs)) if padding == 1 else 0
            pipeline.finish(fastmr.Job(lambda key, number: [(key, number + total)]), pairs)
    except fastmr.Error as error:
        sys.exit(str(error))
