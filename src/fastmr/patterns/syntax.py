r"""Rewrites a pattern for RE2, so that it selects the lines that `grep -E` selects.

RE2's own forms, such as `\d`, keep their meaning, and are listed where `grep -E` would take them for something else.

RE2 knows word boundaries only in ASCII. For other lines, LF, which no line holds, is put at each boundary as often as
the pattern has `\b`. Then `\b` is an LF, and everything else passes over them.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from fastmr.errors import UsageError
from fastmr.patterns import classes

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_CLASS = r"\[:\^?[a-z]*:\]"
_TOKEN = re.compile(
    rf"(?P<quoted>\\Q.*?(?:\\E|\Z))|(?P<escape>{_ESCAPE})"
    rf"|(?P<set>\[\^?+\]?+(?:{_CLASS}|{_ESCAPE}|[^\]\\])*+\])|(?P<plain_set>\[\^?+\]?+(?:{_CLASS}|[^\]])*+\])"
    r"|(?P<repeat>(?:[*+?]|\{(?:[0-9]+|[0-9]*,[0-9]*)\})\??)|(?P<group>\(\?[^:)>]*[:)>]|[()|])|(?P<other>.)",
    re.DOTALL,
)
_MEMBER = re.compile(rf"{_CLASS}|{_ESCAPE}|.", re.DOTALL)
_SHORT = {r"\w": "[[:word:]]", r"\W": "[^[:word:]]", r"\s": "[[:space:]]", r"\S": "[^[:space:]]"}


class Translation(NamedTuple):
    pattern: bytes
    boundaries: int
    r"""How many `\b` it has."""
    inside_words: bool
    r"""Whether it has `\B`."""
    by_class: bool
    """Whether the pattern for lines beyond ASCII is another."""
    extensions: list[str]
    """What is read as RE2 does, and not as `grep -E` does."""


@lru_cache(maxsize=16)
def translate(pattern: bytes, wide: bool = False) -> Translation:
    """`wide` is for lines of UTF-8 beyond ASCII, with their word boundaries marked."""
    text = pattern.decode("utf-8", "surrogateescape")
    tokens = [(str(found.lastgroup), found[0]) for found in _TOKEN.finditer(text)]
    boundaries = tokens.count(("escape", r"\b"))
    writer = _Writer(wide, marked=wide and boundaries > 0)
    rewritten = "".join(writer.write(kind, token) for kind, token in tokens).encode("utf-8", "surrogateescape")
    inside_words = ("escape", r"\B") in tokens
    by_class = writer.by_class or inside_words or boundaries > 0
    return Translation(rewritten, boundaries, inside_words, by_class, list(dict.fromkeys(writer.extensions)))


class _Writer:
    def __init__(self, wide: bool, marked: bool) -> None:
        self._wide, self._marked = wide, marked
        self.by_class = False
        self.extensions: list[str] = []

    def write(self, kind: str, token: str) -> str:
        if kind == "group":
            self._note(token, token.startswith("(?"))
            return token
        if kind == "repeat":
            self._note(token, token[1:].endswith("?") and not token.startswith(("*", "?", "{0", "{,")))
            return re.sub(r"\b0+(?=[0-9])", "", token.replace("{,", "{0,"))
        if kind == "quoted":
            self._note(r"\Q")
            return "".join(self._one(re.escape(character)) for character in token[2:].removesuffix(r"\E"))
        if kind in ("set", "plain_set") or token in _SHORT:
            return self._one(self._set(_SHORT.get(token, token), escapes=kind == "set"))
        if token in (r"\<", r"\>"):
            raise UsageError(rf"The pattern has {token}, which RE2 would read as {token[1]}. Use \b.")
        self._note(token, kind == "escape" and token not in (r"\b", r"\B") and (token[1].isalnum() or token[1] in "`'"))
        if token in ("^", r"\A", "$", r"\z", r"\b") and self._marked:
            return r"\n" if token == r"\b" else r"(?:\A\n*)" if token in ("^", r"\A") else r"(?:\n*\z)"
        if self._marked and (token == "." or token.startswith((r"\D", r"\P", r"\p"))):
            return self._one(r"[^\n]" if token == "." else rf"[^\n{token[:2].swapcase()}{token[2:]}]")
        return self._one(token)

    def _note(self, token: str, differs: bool = True) -> None:
        self.extensions += [token] * differs

    def _one(self, character: str) -> str:
        """What matches one character."""
        return rf"(?:\n*{character})" if self._marked else character

    def _set(self, token: str, escapes: bool) -> str:
        negated = token.startswith("[^")
        inside = token[1 + negated : -1]
        if re.fullmatch(r":[a-z]+:", inside):
            raise UsageError(f"The pattern has {token}, which is a set of letters. The class is [{token}].")
        if found := re.search(r"\[([.=]).+\1$|\[([.=]).+\2\]", inside):
            raise UsageError(f"The pattern has {found[0]}, which RE2 lacks. Name the characters themselves.")
        members = []
        for member in _MEMBER.findall(inside if escapes else inside.replace("\\", "\\\\")):
            if escapes and member.startswith("\\") and member != "\\\\":
                self._note(f"{member} in brackets")
            name = {r"\w": "word", r"\s": "space"}.get(member, member[2:-2] if member.startswith("[:") else "")
            if name in classes.ASCII:
                self.by_class |= not name.endswith("digit")
                ranges = classes.ASCII[name] + (classes.beyond_ascii(name) if self._wide else "")
                members.append(ranges.replace(r"\t-\r", r"\t\v-\r").replace(r"\x00-\x1f", r"\x00-\t\v-\x1f"))
            else:
                members.append("\\" + member if member in "[]" else member)
        for edge in (0, -1):
            members[edge] = r"\-" if members[edge] == "-" else members[edge]
        return "".join([r"[^\n" if negated else "[", *members, "]"])
