"""What `roundsjob` must give."""

from collections import Counter


def expected(padding, rounds=4, keys=600):
    pairs = {key: key for key in range(keys)}
    for _ in range(rounds):
        totals = Counter(pairs)
        for key, number in pairs.items():
            totals[key * 7 % keys] += (number * 31 + padding) % 1000
        pairs = totals
    total = sum(pairs.values()) if padding == 1 else 0
    return {key: number + total for key, number in pairs.items()}
