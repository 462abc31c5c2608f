"""Matches shell commands against rules: strictly to allow, and broadly to deny or ask."""

import posixpath
import re
import shlex
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

# `$` and backticks are unsafe even in quotes, because `printf -v` and `test -v` evaluate them.
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[$`\\\x00-\x08\x0a-\x1f]")
_SIMPLE_COMMAND_PATTERN = re.compile(r"""(?:[^;&|<>(){}'"]|'[^']*+'|"[^"]*+")*+""")
_QUOTED_STRING_PATTERN = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_SEPARATOR_PATTERN = re.compile(r"[;\n]|(?<![<>])[&|](?!>)")
_QUOTING_PATTERN = re.compile(r"""\\\n|\$?['"]|\\""")
_TOKEN_PATTERN = re.compile(r"[^\s<>(){},`&|]+")
_SHORT_OPTIONS_PATTERN = re.compile(r"-[a-z]{1,4}")
_SUBCOMMAND_PATTERN = re.compile(r"[(`]")
_COMMAND_RUNNER_PATTERN = re.compile(
    r"sudo|doas|env|xargs|find|nohup|nice|time|timeout|command|exec|eval|(ba|z|da)?sh"
    r"|if|then|elif|else|while|until|do|!"
)


def is_simple_command(command: str) -> bool:
    """Whether the shell would run exactly one program, with only the literal words of `command`."""
    if _UNSAFE_CHARACTER_PATTERN.search(command):
        return False
    return _SIMPLE_COMMAND_PATTERN.fullmatch(command) is not None


def starts_with_words(command: str, words: Sequence[str]) -> bool:
    """Whether `command` is a simple command whose first words are `words`."""
    if not is_simple_command(command):
        return False
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    return all(lexer.get_token() == word for word in words)


def contains_words(command: str, pattern: str) -> bool:
    """Whether any segment of `command` has the words of `pattern`, ignoring case and quotes.

    Options may be anywhere, and the other words must be in order. For example,
    `sudo /usr/bin/git -C app push -uf` contains `git push -f`.
    """
    words = _TOKEN_PATTERN.findall(_remove_quoting(pattern))
    words[0] = posixpath.basename(words[0]) or words[0]
    options = [word for word in words if word.startswith("-")]
    operands = [word for word in words if not word.startswith("-")]
    for segment in _split_segments(command):
        tokens = _TOKEN_PATTERN.findall(segment)
        if _has_subsequence(tokens, operands) and all(
            _has_option(tokens, word) for word in options
        ):
            return True
    return False


def runs_program(command: str, name_pattern: str) -> bool:
    """Whether a segment of `command` starts a program that the lowercase `name_pattern` matches."""
    for segment in _split_segments(command):
        for subcommand in _SUBCOMMAND_PATTERN.split(segment):
            names = [posixpath.basename(token) for token in _select_programs(subcommand)]
            if any(fnmatchcase(name, name_pattern) for name in names):
                return True
    return False


def _select_programs(command: str) -> list[str]:
    """Return the first word that assigns no variable and, if it runs a command, all later ones."""
    tokens = [token for token in _TOKEN_PATTERN.findall(command) if "=" not in token]
    if tokens and _COMMAND_RUNNER_PATTERN.fullmatch(posixpath.basename(tokens[0])):
        return tokens
    return tokens[:1]


def _split_segments(command: str) -> list[str]:
    # A quoted string may be a script for `sh -c`, in which separators count, or a plain argument,
    # in which they do not. Both interpretations are returned.
    without_quoted_separators = _QUOTED_STRING_PATTERN.sub(
        lambda quoted: _SEPARATOR_PATTERN.sub(" ", quoted[0]), command
    )
    return _SEPARATOR_PATTERN.split(_remove_quoting(f"{command};{without_quoted_separators}"))


def _remove_quoting(text: str) -> str:
    """Return `text` without quotes and backslashes, in one letter case and Unicode form."""
    return unicodedata.normalize("NFC", _QUOTING_PATTERN.sub("", text).casefold())


def _has_subsequence(tokens: Sequence[str], words: Sequence[str]) -> bool:
    # The search for each word resumes where the search for the previous word stopped.
    remaining_tokens = iter(tokens)
    return all(any(_matches_word(token, word) for token in remaining_tokens) for word in words)


def _has_option(tokens: Sequence[str], option: str) -> bool:
    """Whether `tokens` have `option`. For `-rf`, so do `-fr`, `-rfv` and `-r -f`."""
    if any(_matches_word(token, option) for token in tokens):
        return True
    if not _SHORT_OPTIONS_PATTERN.fullmatch(option):
        return False
    return set(option) <= set("".join(filter(_SHORT_OPTIONS_PATTERN.fullmatch, tokens)))


def _matches_word(token: str, word: str) -> bool:
    """Whether `token` is `word`, a path that ends in it, or has it on either side of `=`."""
    if word.strip("./"):  # `./build/` is `build`.
        token = token.rstrip("/")
        word = word.removeprefix("./").rstrip("/")
    return token == word or token.endswith((f"/{word}", f"={word}")) or token.startswith(f"{word}=")
