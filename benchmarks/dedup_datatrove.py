"""datatrove's four MinHash stages, for dedup.py: dedup_datatrove.py CORPUS OUTPUT WORKERS

It runs in a Python that has `datatrove[processing]`, `spacy` and `orjson`. The survivors go to OUTPUT/kept, and each
task's CPU seconds in the word tokeniser, with the loading of that, to OUTPUT/tokeniser-TASK.
"""

import sys
import time
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.minhash import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupFilter,
    MinhashDedupSignature,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


class TimedTokeniser:
    def __init__(self, tokeniser):
        self.tokeniser, self.seconds = tokeniser, 0

    def word_tokenize(self, text):
        start = time.process_time()
        words = self.tokeniser.word_tokenize(text)
        self.seconds += time.process_time() - start
        return words


class TimedSignature(MinhashDedupSignature):
    def run(self, data, rank=0, world_size=1):
        timed = self.word_tokenizer = TimedTokeniser(self.word_tokenizer)
        super().run(data, rank, world_size)
        Path(self.output_folder.path).with_name(f"tokeniser-{rank}").write_text(str(timed.seconds))


def main(corpus, output, workers):
    config, files = MinhashConfig(n_grams=5, num_buckets=14, hashes_per_bucket=8), len(list(Path(corpus).iterdir()))

    def stage(name, tasks, *steps):
        logs = f"{output}/logs/{name}"
        LocalPipelineExecutor(list(steps), tasks, min(tasks, int(workers)), logs, start_method="fork").run()

    signatures, pairs, removed = (f"{output}/{name}" for name in ("signatures", "pairs", "removed"))
    stage("sign", files, JsonlReader(corpus), TimedSignature(signatures, config))
    stage("buckets", config.num_buckets, MinhashDedupBuckets(signatures, pairs, config=config))
    stage("cluster", 1, MinhashDedupCluster(pairs, removed, config))
    writer = JsonlWriter(f"{output}/kept", compression=None)
    stage("filter", files, JsonlReader(corpus), MinhashDedupFilter(removed), writer)


if __name__ == "__main__":
    main(*sys.argv[1:])
