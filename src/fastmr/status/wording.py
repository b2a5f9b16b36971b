"""Sizes, times, counts and users' text, as people read them."""

# Controls, and the marks that reorder text, would let a key or a log line command a terminal.
_UNPRINTABLE = [*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNPRINTABLE}
_LINE_ESCAPES = {**_ESCAPES, 0x09: "\\t", 0x0A: "\\n"}

ACTIVITIES = {name: name for name in ("user", "sort", "spill", "shuffle", "merge", "output", "other", "wasted")}
ACTIVITIES.update(user="user code", other="task overhead", wasted="wasted work")


def size(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if abs(nbytes) < 999.5 or unit == "TB":
            break
        nbytes /= 1000
    return f"{nbytes:.{1 if unit != 'B' and abs(nbytes) < 99.95 else 0}f} {unit}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clip(text: str, limit: int) -> str:
    """Valid Unicode of about `limit` characters at most. The middle goes, since a traceback's point is at its end."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit // 2) :]}"
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escapes all that a terminal would obey, but for tabs and line feeds."""
    return text.translate(_ESCAPES)


def one_line(text: str) -> str:
    return text.translate(_LINE_ESCAPES)
