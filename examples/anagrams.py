"""Find the words that are made of the same letters: fastmr run anagrams.py books -o anagrams"""

import fastmr


def by_letters(offset, line):
    for word in line.split():
        yield "".join(sorted(word)), word


def families(letters, words):
    distinct = sorted(set(words))
    if len(distinct) > 1:
        yield letters, distinct


job = fastmr.Job(by_letters, families)
