"""The mean length of the words with each first letter, with a mistake for `fastmr check` to find."""

import fastmr


def lengths(offset, line):
    for word in line.lower().split():
        yield word[0], len(word)


def mean(letter, values):
    values = list(values)
    yield letter, sum(values) / len(values)


job = fastmr.Job(lengths, mean, combiner=mean)
