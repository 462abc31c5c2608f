"""The `edit` and `write` tools."""

import codecs
import errno
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings, strategies

from viewfinder import ToolError
from viewfinder.kit.coding import coding_tools


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "cp1252"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_edit_and_write_preserve_the_encoding_bom_and_line_endings(
    tools, create_file, newline, bom, encoding
):
    def encode_text(text):
        return bom + text.replace("\n", newline).encode(encoding)

    file = create_file("f", encode_text("a\nb\ncafé\nx\ny\nx\ny"))
    tools.edit("f", "a\nb", "1\n2\n3")
    assert file.read_bytes() == encode_text("1\n2\n3\ncafé\nx\ny\nx\ny")
    tools.edit("f", "x\ny", "p\nq\nr", replace_all=True)
    assert file.read_bytes() == encode_text("1\n2\n3\ncafé\np\nq\nr\np\nq\nr")
    tools.write("f", "new\ntext\n")
    assert file.read_bytes() == encode_text("new\ntext\n")


def test_mixed_line_endings_are_preserved_inside_the_match(tools, create_file):
    file = create_file("f", "a\r\nb\nc\r\nd\ne\r\n")
    tools.edit("f", "b\nc\nd\n", "b\nC\nC2\nd\n")
    assert file.read_bytes() == b"a\r\nb\nC\r\nC2\r\nd\ne\r\n"


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(strategies.data())
def test_no_byte_outside_the_match_changes(tmp_path_factory, data):
    pieces = strategies.sampled_from(
        [b"a", b" ", b"\n", b"\r\n", b"\xe9", "é\u2028".encode(), b"\x0c"]
    )
    prefix, suffix = (b"".join(data.draw(strategies.lists(pieces))) for _ in range(2))
    old, new = (data.draw(strategies.text("xy \n")) for _ in range(2))
    ending = data.draw(strategies.sampled_from(["\n", "\r\n"]))
    file = tmp_path_factory.getbasetemp() / "property.txt"
    file.write_bytes(prefix + f"<{old}>".replace("\n", ending).encode() + suffix)
    [edit] = coding_tools(file.parent, only=["edit"])
    edit(file.name, f"<{old}>", f"[{new}]")
    edited = file.read_bytes()
    assert edited.startswith(prefix + b"[") and edited.endswith(b"]" + suffix)
    assert (
        edited[len(prefix) : len(edited) - len(suffix)].replace(b"\r", b"") == f"[{new}]".encode()
    )


def test_non_ascii_text_requires_the_encoding_of_a_non_utf8_file(tools, create_file):
    file = create_file("f", "café\n".encode("cp1252"))
    with pytest.raises(ToolError, match="Pass its encoding"):
        tools.edit("f", "caf", "thé caf")
    with pytest.raises(ToolError, match="cannot be written in cp1252"):
        tools.edit("f", "café", "茶", encoding="cp1252")
    tools.edit("f", "café", "thé", encoding="cp1252")
    assert file.read_bytes() == "thé\n".encode("cp1252")


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("a  \nb\t\nc\n", "a\nb\n", "a\nB\n", "a  \nB\nc\n"),
        ("say “hi”\nx = 1\n", 'say "hi"\nx = 1', 'say "hi"\nx = 2', "say “hi”\nx = 2\n"),
        ("  if a:\n    b\nz", "if a:\n  b", "if a:\n  b\n\n  c", "  if a:\n    b\n\n    c\nz"),
        ("if a:\n  b\n", "    if a:\n      b", "    if A:\n      b", "if A:\n  b\n"),
        ('x “y”\nx "y"\n', 'x "y"', "z", "x “y”\nz\n"),
        ("a\nb\n", "a\nb\n", "", ""),
    ],
)
def test_edit_tolerates_whitespace_and_typographic_differences(
    tools, create_file, text, old, new, expected
):
    file = create_file("f", text)
    tools.edit("f", old, new)
    assert file.read_text() == expected


@pytest.mark.parametrize(
    ("text", "old", "expected_error"),
    [
        ("x\ny\nx\n", "x", r"more than once \(lines 1, 3\)"),
        ("aaa", "aa", "more than once"),
        ("  a\n  b\n\ta\n\tb\n", "a\nb", "more than once"),
        ("if a:\n  b\nc\n", "if a:\n  b\n  c", "not in the file"),
        ("def f():\n  one\nend\n", "def f():\n  other\nend", "not in the file"),
        ("total = price * 2\n", "total = price * 3", "1\ttotal = price"),
        ("x", "", "empty"),
        ("new", "new", "change nothing"),
        ("x\0y", "x", "binary"),
    ],
)
def test_an_ambiguous_or_invalid_edit_raises_and_changes_nothing(
    tools, create_file, text, old, expected_error
):
    file = create_file("f", text)
    with pytest.raises(ToolError, match=expected_error):
        tools.edit("f", old, "new")
    assert file.read_text() == text


def test_permissions_and_symlinks_are_preserved(tools, create_file, root):
    file = create_file("run.sh", "a")
    file.chmod(0o750)
    (root / "link").symlink_to("run.sh")
    tools.edit("link", "a", "b")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("b", 0o750)
    assert (root / "link").is_symlink()
    file.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        tools.write("run.sh", "c")


def test_a_full_disk_keeps_the_old_file_and_leaves_no_temporary_file(
    tools, create_file, root, monkeypatch
):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    file = create_file("f", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(ToolError, match="No space"):
        tools.edit("f", "old", "new")
    assert file.read_text() == "old" and list(root.iterdir()) == [file]


def test_a_file_over_the_size_limit_is_rejected(tools, create_file):
    os.truncate(create_file("f", "text " * 1000), 2**30)
    with pytest.raises(ToolError, match="Too large"):
        tools.edit("f", "text", "new")


def test_edits_over_the_work_limits_are_rejected(tools, create_file):
    create_file("f", " a\n  a\n" * 10_000)
    with pytest.raises(ToolError, match="too many to replace"):
        tools.edit("f", "a", "x" * 100_000, replace_all=True)
    with pytest.raises(ToolError, match="very many places"):
        tools.edit("f", "a\n" * 2000, "x")


def test_concurrent_edits_to_one_file_are_all_applied(root, create_file):
    file = create_file("f", "".join(f"<{index}>\n" for index in range(20)))
    with ThreadPoolExecutor(20) as pool:
        edits = [coding_tools(root, only=["edit"])[0] for _ in range(20)]
        list(pool.map(lambda index: edits[index]("f", f"<{index}>", f"[{index}]"), range(20)))
    assert file.read_text() == "".join(f"[{index}]\n" for index in range(20))


@pytest.mark.parametrize("seed", range(30))
def test_git_applies_the_preview_diff_cleanly(tools, create_file, root, seed):
    rng = random.Random(seed)
    old = [f"line {rng.randrange(300)}\n" for _ in range(rng.choice([3, 50, 2000]))]
    new = old.copy()
    for _ in range(rng.randint(1, 6)):
        start = rng.randint(0, len(new))
        added_lines = ["added\n"] * rng.choice([1, 2, 450])
        new[start : start + rng.choice([0, 1, 500])] = added_lines
    file = create_file("f", "".join(old))
    content = "".join(new)[: rng.choice([None, -1])]  # Sometimes without the final newline.
    arguments = tools.write.validate({"path": "f", "content": content})
    patch = tools.write.options["preview"](arguments)["diff"].encode()
    result = subprocess.run(["git", "apply", "-v"], input=patch, cwd=root, capture_output=True)
    assert b"cleanly" in result.stderr and b"offset" not in result.stderr
    assert file.read_text() == content


@pytest.mark.parametrize(
    ("path", "encoding", "expected_error"),
    [("new/", None, "a folder"), ("new", "nope", "no text encoding")],
)
def test_an_invalid_write_creates_no_file(tools, root, path, encoding, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        tools.write(path, "text", encoding)
    assert not (root / "new").exists()
