"""Fingerprints of an output, which is one file or a folder of parts. Equal answers have equal fingerprints."""

from xxhash import xxh3_128, xxh3_128_intdigest


def _parts(output):
    return sorted(output.glob("part-*")) if output.is_dir() else [output]


def in_order(output):
    """Of the bytes in order, but for carriage returns: engines that read lines as CSV drop them."""
    digest = xxh3_128()
    for part in _parts(output):
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block.replace(b"\r", b""))
    return digest.intdigest()


def in_any_order(output):
    """Of the lines as a multiset, but for spaces after commas: JSON writers differ in those."""
    total = 0
    for part in _parts(output):
        with part.open("rb") as file:
            total += sum(xxh3_128_intdigest(line.replace(b", ", b",")) for line in file)
    return total
