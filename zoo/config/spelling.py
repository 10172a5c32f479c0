"""Messages name options as the caller writes them: `--output softmax`, or `output='softmax'`.

Messages are written with command-line flags, and are rewritten here for Python callers.
"""

import re
from contextvars import ContextVar

from zoo.config import OPTIONS
from zoo.config.kinds import SWITCH

from_command_line: ContextVar[bool] = ContextVar("from_command_line", default=False)

_VALUES_OUTSIDE_CHOICES = (
    *("sigmoid", "softmax", "relu", "linear", "absolute", "squared", "huber", "cross-entropy"),
    *("he", "xavier", "balanced", "cp1252", "utf-16"),
)
"""Option values that messages mention and that no `Kind.choices` lists."""
_MENTION = re.compile(
    r"""(?P<gap>\ (?=--))?(?<![\w'"-])--(?P<no>no-)?(?P<name>[a-z][a-z0-9]*(?:-[a-z]+)*)
    (?:\ (?P<value>'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?(?:e[-+]\d+)?\b|[a-z][a-z0-9-]*))?""",
    re.VERBOSE,
)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def spelled(message: str) -> str:
    """Rewrites flags as keyword arguments, unless the caller is the command line.

    >>> spelled("Use --scale --lr 0.01, or --no-gram with --keep best and another --out.")
    "Use scale=True, lr=0.01, or gram=False with keep='best' and another `out`."
    """
    if from_command_line.get():
        return message
    last_end = -1

    def as_keyword(match: re.Match[str]) -> str:
        nonlocal last_end
        name, value = match["name"].replace("-", "_"), match["value"]
        if name not in OPTIONS:
            return match[0]
        kind, rest = OPTIONS[name].kind, f" {value}" if value else ""
        if kind is SWITCH:
            keyword = f"{name}={not match['no']}"
        elif value and not value[0].isalpha():
            keyword, rest = f"{name}={value}", ""
        elif value in (*kind.choices, *_VALUES_OUTSIDE_CHOICES):
            keyword, rest = f"{name}={value!r}", ""
        else:
            keyword = f"`{name}`"
        gap = ", " if match.start() == last_end else match["gap"] or ""
        last_end = -1 if rest else match.end()
        return gap + keyword + rest

    return _MENTION.sub(as_keyword, message)
