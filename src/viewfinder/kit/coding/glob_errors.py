"""Finds the mistakes that make a glob which protects files match nothing."""

import os
import re
from pathlib import Path

from viewfinder import ToolError
from viewfinder.kit.coding.paths import GlobSet, anchor_glob

_ESCAPE_PATTERN = re.compile(r"""\\[][{}(),;|:!#$%^'" ]""")
_ALTERNATIVES_PATTERN = re.compile(r"\{[^{},]*(?<! )(,(?! )[^{},]*(?<! ))+\}")
_COMPLETE_GLOB_PATTERN = re.compile(r"[*.~/].*|.*(\.\w+|[*/])")
_LIST_ADVICE = "Give each glob its own entry, or write alternatives as in *.{pem,key}."
_ESCAPE_ADVICE = "If the character is part of a file name, put a backslash before it."
_ERRORS_BY_PATTERN = frozendict(
    {
        r"\\": "Separate directories with /, as in secrets/*. A glob is not a regular expression.",
        r"""^['"`\u2018\u201c(<].*['"`\u2019\u201d)>]$""": "Remove the quotes or brackets around "
        "the glob. It may contain spaces, as in my file.txt.",
        r"\$[A-Z_{]|%\w+%": "Variables are not expanded. Write the path, or start it with ~/.",
        r"[{}]": "Write two or more alternatives without spaces, as in *.{pem,key}. "
        + _ESCAPE_ADVICE,
        r"[,;|]": f"{_LIST_ADVICE} {_ESCAPE_ADVICE}",
        r"^\^|\$$|\.\+|[\uff0a\uff0f]": "Write a glob with * and /, as in secrets/*.pem.",
        r":| #": f"Write only the glob, as in secrets/*.pem. {_ESCAPE_ADVICE}",
    }
)


def find_glob_error(glob: str) -> str | None:
    """Return how to correct `glob`, or None if it can match what it appears to name."""
    if not glob.isprintable():
        return "Remove the invisible character, or write ? in its place."
    if re.match(r"~\w+/", os.path.expanduser(glob)):
        return "There is no such user. Start a path in your home directory with ~/."
    plain_text = _ESCAPE_PATTERN.sub("_", glob)
    while _ALTERNATIVES_PATTERN.search(plain_text):  # Groups may be nested.
        plain_text = _ALTERNATIVES_PATTERN.sub(lambda group: _join_group(group[0]), plain_text)
    for pattern, error in _ERRORS_BY_PATTERN.items():
        if re.search(pattern, plain_text):
            return error
    if _is_space_separated_list(plain_text):
        return f"{_LIST_ADVICE} If the space is part of a file name, put a backslash before it."
    try:
        GlobSet([anchor_glob(glob, Path("/"))])
    except ToolError as error:
        return str(error)
    return None


def _join_group(group: str) -> str:
    """Return the text of the valid brace `group`, without its braces and commas."""
    return group[1:-1].replace(",", "")


def _is_space_separated_list(glob: str) -> bool:
    """Whether `glob` is like `*.pem *.key`, as opposed to `my file.txt`."""
    words = [word for word in glob.split() if word not in ("and", "or")]
    if any(re.match(r"\*?\.\w|~?/|\*\*/", word) for word in words[1:]):
        return True
    return len(words) > 1 and all(map(_COMPLETE_GLOB_PATTERN.fullmatch, words))
