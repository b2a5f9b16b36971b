"""The TF-IDF weight of each word in each document. A line is a document: its name, a tab and its text.

python tfidf.py documents.txt weights
"""

import math
import sys
from operator import add

import fastmr


def occurrences(line):
    name, _, text = line.partition("\t")
    return [((word, name), 1) for word in text.lower().split()]


def by_word(pair):
    (word, name), count = pair
    return word, (name, count)


def weight(pair, documents):
    word, ((name, count), holders) = pair
    return f"{word}\t{name}\t{count * math.log(documents / holders):.6f}"


def tfidf(lines):
    documents = lines.count()
    counts = lines.flat_map(occurrences).reduce_by_key(add).map(by_word).cache()
    holders = counts.map(lambda pair: (pair[0], 1)).reduce_by_key(add)
    return counts.join(holders).map(lambda pair: weight(pair, documents))


if __name__ == "__main__":
    with fastmr.Session() as session:
        tfidf(session.read(sys.argv[1])).write(sys.argv[2])
