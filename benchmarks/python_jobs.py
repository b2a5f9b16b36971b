"""The plain-Python jobs that the whole-process benchmarks run."""

import fastmr


def words(offset, line):
    for word in line.split():
        yield word, 1


def line_lengths(offset, line):
    length = len(line)
    return [(word, length) for word in line.split()]


def unique(word, lengths):
    yield word, sorted(set(lengths))


wordcount = fastmr.Job(words, sum)
# No combiner: every pair crosses the shuffle.
index = fastmr.Job(line_lengths, unique)
