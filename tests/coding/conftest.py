from types import SimpleNamespace

import pytest

from viewfinder.kit.coding import coding_tools


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A project directory, inside a home directory that also contains a private file."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "private.txt").write_text("needle outside\n")
    project_directory = tmp_path / "project"
    project_directory.mkdir()
    return project_directory


@pytest.fixture
def tools(root):
    """The coding tools for `root`, as attributes."""
    return SimpleNamespace(**{tool.name: tool for tool in coding_tools(root)})


@pytest.fixture
def create_file(root):
    """A function that writes text or bytes to a file under `root`, and returns its path."""

    def create_file(name, content=""):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return create_file
