"""Writes hadoop-answers.json: what Hadoop's own classes say of generated keys, values and files.

    python tests/streaming/hadoop_answers.py [JARS]

It needs Java 17, and a folder with Hadoop's client jars: by default that of the installed pyspark.
In the file, each character of a string stands for one byte.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from random import Random

HERE = Path(__file__).parent
KEYS = 30
WORDS = [
    "",
    "a",
    "a",
    "ab",
    "b",
    "B",
    "a\0",
    "\1",
    "\xc3\xa9",
    "\xf0\x9f\x90\x9f",
    "caf\xe9",
    "a longer \xff field",
    "7",
]
NUMBERS = ["0", "-0", "0.0", "1", "2", "10", "-1", "-10", "1.5", "1.50", "-1.5", "-1.25", ".5", "0.05", "-.5", "3."]
NUMBERS += ["9007199254740992", "9007199254740993", "1" + "0" * 30, "-" + "9" * 30, "007", "0.30000000000000000001"]
TEXT_OPTIONS = ["", "-r", "-k1,1", "-k2", "-k 2,3", "-k1,1r -k2,2", "-r -k3,3 -k1,1", "-k1.2,1.3", "-k2.2,3.1", "-k4,9"]
NUMBER_OPTIONS = ["-k1,1n", "-k2,2nr -k1,1n", "-k3nr", "-nr -k1,1 -k2,2r", "-n -k3,3 -k2,2"]
VALUES = {
    "LongValueSum": [["1", "-5", "+7"], ["9007199254740993", "2"]],
    "LongValueMax": [["-3", "-20"], ["9", "10"]],
    "LongValueMin": [["3", "20"], ["-9", "-10"]],
    "DoubleValueSum": [["0.1", "0.2"], ["1e7"], ["9999999"], ["0.001"], ["-0.00012"], ["1.5e300"], ["NaN"], ["-0.0"]],
    "StringValueMax": [["b", "B", "ab", "\xc3\xa9"]],
    "StringValueMin": [["b", "B", "ab"], ["a", ""]],
    "UniqValueCount": [["a", "b", "a", ""]],
    "ValueHistogram": [["a"], ["a", "b", "a", "c\t5", "a\t2", "d\te\t3"]],
}


def questions():
    random = Random(1)

    def keys(pool, separator, least):
        return [separator.join(random.choices(pool, k=random.randint(least, least + 3))) for _ in range(KEYS)]

    yield "hash", "", "", keys(WORDS, "\t", 1)
    yield "hash", "", "", [random.randbytes(size).decode("latin-1") for size in (7, 8, 31, 32, 33, 63, 64, 75, 130)]
    for separator in "\t", "::":
        for options in TEXT_OPTIONS:
            yield "fields", separator, options, keys(WORDS, separator, 1)
            yield "order", separator, options, keys(WORDS, separator, 1)
    for options in NUMBER_OPTIONS:
        yield "order", "\t", options, keys(NUMBERS, "\t", 2)
    for options in "-n", "-nr":
        yield "order", "\t", options, NUMBERS
    for name, lists in VALUES.items():
        yield from (("aggregate", "", "", [f"{name}:an:id", *values]) for values in lists)
    for _ in range(KEYS):
        pieces = random.choices(["a", "\n", "\r", "\r\n", "\xef\xbb\xbf", "\0\xff"], k=random.randint(1, 7))
        yield "lines", "", "", ["".join(pieces)]


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(find_spec("pyspark").origin).parent / "jars"
    jars = [*sorted(folder.glob("hadoop-client-*.jar")), *folder.glob("slf4j-api-*.jar")]
    asked = list(questions())
    lines = (",".join(word.encode("latin-1").hex() for word in [*head, *data]) for *head, data in asked)
    command = ["java", "-cp", os.pathsep.join(map(str, jars)), HERE / "Answers.java"]
    answers = subprocess.run(command, input="\n".join(lines), stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [jars[0].stem]
    for question, answer in zip(asked, answers.splitlines(), strict=True):
        coded = question[0] in ("aggregate", "lines")
        rows.append([*question, bytes.fromhex(answer).decode("latin-1") if coded else answer])
    (HERE / "hadoop-answers.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    main()
