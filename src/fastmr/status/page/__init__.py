"""The status page: one file with its styles, its script and a `View` inside.

The view reaches the page as JSON in which no `<` is left, and the script writes it only as text. The page's policy
lets just that one script run and nothing be loaded, so even a slip in it could not run a user's text.
"""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from string import Template

_SCRIPTS = ("elements.js", "charts.js", "main.js")


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _permit(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


@cache
def _shell(live: bool) -> bytes:
    style, script = _asset("style.css"), "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    policy = f"default-src 'none'; img-src data:; style-src {_permit(style)}; script-src {_permit(script)}"
    fields = {"policy": f"{policy}; connect-src 'self'" if live else policy, "mode": "live" if live else "saved"}
    return Template(_asset("index.html")).substitute(fields, style=style, script=script).encode()


def render(view: bytes, *, live: bool) -> bytes:
    """`view` is JSON. A `live` page goes on to follow its server."""
    return _shell(live).replace(b"VIEW_JSON", view.replace(b"<", b"\\u003c"), 1)
