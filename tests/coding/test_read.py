"""The `read`, `ls`, `glob` and `grep` tools."""

import io
import os
import random

import PIL.Image
import pytest

from viewfinder import ToolError
from viewfinder.kit.coding import coding_tools


def test_read_paginates_with_offset_and_limit(tools, create_file):
    create_file("f", "a\nb\u2028b\nc\n")
    assert tools.read("f") == "1\ta\n2\tb\u2028b\n3\tc"
    assert (
        tools.read("f", offset=2, limit=1) == "2\tb\u2028b\n[There is more. Go on with offset=3.]"
    )
    with pytest.raises(ToolError, match="ends at line 3"):
        tools.read("f", offset=4)


def test_read_truncates_long_lines_and_long_results(tools, create_file):
    create_file("f", "x" * 3_000_000 + "\n" + ("y" * 99 + "\n") * 1000)
    text = tools.read("f")
    lines = text.split("\n")
    assert lines[0].endswith("[line cut]") and lines[1].startswith("2\ty")
    assert len(text) < 51_000 and f"offset={len(lines)}" in lines[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_and_grep_decode_each_encoding_and_line_ending(tools, create_file, encoding, newline):
    create_file("f", "café\nend\n".replace("\n", newline).encode(encoding))
    assert tools.read("f") == "1\tcafé\n2\tend"
    assert tools.grep("^café$|^end$") == "f:1:café\nf:2:end"


def test_read_and_grep_report_a_file_that_is_not_utf8(tools, create_file):
    create_file("f", "café".encode("cp1252"))
    assert "Pass its encoding" in tools.read("f")
    assert tools.read("f", encoding="cp1252") == "1\tcafé"
    assert "not UTF-8, as f" in tools.grep("café")
    with pytest.raises(ToolError, match="no text encoding"):
        tools.read("f", encoding="zip")


def test_read_rejects_binary_special_and_missing_files(tools, create_file, root):
    create_file("README.md")
    create_file("blob", b"\0\1")
    create_file("fake.png", "text")
    os.mkfifo(root / "pipe")
    expected_errors = {
        "blob": "binary",
        "pipe": "Not a regular",
        "fake.png": "not a readable",
        "readme.txt": "Did you mean README.md",
        "a\0": "NUL",
    }
    for name, expected_error in expected_errors.items():
        with pytest.raises(ToolError, match=expected_error):
            tools.read(name)


def test_images_are_scaled_only_when_too_large(tools, root):
    PIL.Image.new("RGB", (10, 10)).save(root / "small.JPG", "PNG")
    PIL.Image.new("RGBA", (4000, 100)).save(root / "wide.png")
    small = tools.read("small.JPG")
    wide = tools.read("wide.png")
    assert (small.media_type, small.blob.data) == ("image/png", (root / "small.JPG").read_bytes())
    assert PIL.Image.open(io.BytesIO(wide.blob.data)).size == (2000, 50)


def test_ls_lists_entries_to_the_requested_depth(tools, create_file):
    create_file("src/a.py", "abc")
    create_file("node_modules/x.js")
    create_file(".github/ci.yml")
    assert tools.ls() == tools.read(".") == ".github/\nsrc/"
    assert tools.ls(depth=2) == ".github/\n  ci.yml (0)\nsrc/\n  a.py (3)"


def test_glob_sorts_by_modification_time(tools, create_file):
    for age, name in enumerate(["src/a.ts", "src/deep/b.tsx", "c.ts", "d.py"]):
        os.utime(create_file(name), (0, 1000 - age))
    assert tools.glob("*.ts") == "src/a.ts\nc.ts"
    assert tools.glob("src/**/*.{ts,tsx}") == "src/a.ts\nsrc/deep/b.tsx"
    assert tools.glob("./*.ts") == "c.ts"
    assert tools.glob("src/*.ts*") == tools.glob("*.ts", "src") == "src/a.ts"


def test_grep_honours_gitignore_files(tools, create_file):
    create_file(".gitignore", "\ufeff*.log\r\nbuild/\r\nodd\\\r\n!\r\n[z-a]\r\n[\\é]\r\n")
    create_file("src/.gitignore", "!keep.log")
    for name in ["a.log", "build/b.txt", "src/keep.log", "src/drop.log"]:
        create_file(name, "needle")
    create_file("src/binary", "needle\0")
    assert tools.grep("needle") == tools.grep("needle", "src") == "src/keep.log:1:needle"
    assert tools.grep("needle", "build") == "build/b.txt:1:needle"


def test_searches_handle_metacharacters_and_non_utf8_bytes_in_names(root, create_file):
    create_file("a [b] {c,d}* /x.py", "needle")
    create_file(os.fsdecode(b"a [b] {c,d}* /\xe9.py"), "needle")
    glob, grep = coding_tools(root / "a [b] {c,d}* ", only=["glob", "grep"])
    assert len(glob("*.py").split()) == len(grep("needle", glob="*.py").split()) == 2


def test_grep_applies_each_option(tools, create_file):
    create_file("a.py", "one\nf(x)\nthree\n\n")
    create_file("b.txt", "F(X)\n")
    assert tools.grep("f(x)", literal=True, context=1) == "a.py-1-one\na.py:2:f(x)\na.py-3-three"
    assert tools.grep("f.x", ignore_case=True, glob="*.txt") == "b.txt:1:F(X)"
    assert tools.grep("(?i)f.x", exclude=["*.py"]) == "b.txt:1:F(X)"
    assert tools.grep("^$") == "a.py:4:"
    assert tools.grep(r"one\sf") == "No matches."
    with pytest.raises(ToolError, match="not valid"):
        tools.grep("f(")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_grep_anchors_match_with_each_encoding_and_line_ending(tools, root, encoding, newline):
    (root / "a.txt").write_text("one\ntwo\n", encoding, newline=newline)
    assert tools.grep("^(one|two)$") == "a.txt:1:one\na.txt:2:two"


@pytest.mark.parametrize("context", [0, 1, 20])
def test_grep_context_matches_a_reference_scan_of_a_long_file(tools, create_file, context):
    rng = random.Random(context)
    lines = ["x" * rng.randrange(20_000) + "hit" * (rng.random() < 0.1) for _ in range(70)]
    create_file("f", "\n".join(lines))
    matching_numbers = {number for number, line in enumerate(lines, 1) if "hit" in line}
    expected_prefixes = [
        f"f:{number}:" if number in matching_numbers else f"f-{number}-"
        for number in range(1, len(lines) + 1)
        if any(abs(number - matching_number) <= context for matching_number in matching_numbers)
    ]
    prefixes = [line.split("x")[0] for line in tools.grep("hit", context=context).split("\n")]
    assert prefixes == expected_prefixes


def test_glob_and_grep_limit_their_result_counts(tools, create_file):
    for index in range(201):
        create_file(f"{index}.txt", "needle")
    for result, max_count in (tools.grep("needle"), 100), (tools.glob("*.txt"), 200):
        assert result.count("\n") == max_count and "There are more" in result


def test_pathological_patterns_finish_or_are_rejected(tools, create_file):
    create_file("a" * 200, "a" * 100_000 + "!")
    assert tools.grep("(a+)+$") == "No matches."
    assert tools.glob("*a" * 30 + "b") == "No files match."
    with pytest.raises(ToolError, match="too complex"):
        tools.grep(r"\pL{100}")
    with pytest.raises(ToolError, match="too many alternatives"):
        tools.glob("{a,b}" * 50)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_grep_gives_the_same_result_for_a_directory_and_its_file(tmp_path, encoding, newline):
    [grep] = coding_tools(tmp_path, only=["grep"])
    # The match is the first line, crosses a 64 KB chunk boundary, or ends a long line.
    for prefix in ["", "filler\n" * 9362, "x" * 200_000]:
        text = f"{prefix}un café noir\n" + "filler\n" * 20_000
        (tmp_path / "menu.txt").write_text(text, encoding, newline=newline)
        result = grep("(^|x)un caf. noir$")
        line_number = prefix.count("\n") + 1
        assert result.startswith(f"menu.txt:{line_number}:")
        assert result == grep("(^|x)un caf. noir$", "menu.txt")
