"""Count words: fastmr run wordcount.py books -o counts"""

import fastmr


def words(offset, line):
    for word in line.split():
        yield word, 1


job = fastmr.Job(words, sum)
