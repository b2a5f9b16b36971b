"""The centres of k clusters of points, by Lloyd's algorithm. A line is a point: numbers with spaces between them.

python kmeans.py points.txt 2
"""

import sys
from functools import partial

import numpy as np

import fastmr


def vector(line):
    return np.array(line.split(), float)


def assigned(centres, point):
    return int(((centres - point) ** 2).sum(axis=1).argmin()), (point, 1)


def added(one, other):
    return one[0] + other[0], one[1] + other[1]


def kmeans(lines, k, rounds=10):
    points = lines.map(vector).cache()
    centres = np.array(points.take(k))
    for _ in range(rounds):
        totals = points.map(partial(assigned, centres)).reduce_by_key(added).collect()
        for cluster, (total, count) in totals:
            centres[cluster] = total / count
    return centres


if __name__ == "__main__":
    with fastmr.Session() as session:
        print(kmeans(session.read(sys.argv[1]), int(sys.argv[2])))
