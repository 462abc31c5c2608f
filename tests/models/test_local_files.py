"""Resolution, download and caching of the local model's file."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from viewfinder import ModelError, UsageError
from viewfinder.models import LocalModel

pytestmark = pytest.mark.downloads

LOAD_PROGRAM = """
import asyncio, sys
from viewfinder.models import LocalModel
print(asyncio.run(LocalModel(*sys.argv[1:], context_window=256).server()).path)
"""


@pytest.fixture
def model_loader(tmp_path):
    """A function that starts a process which loads a model. The caches are initially empty."""
    cache_variables = {"VIEWFINDER_CACHE": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
    with ExitStack() as stack:

        def start_process(*spec, **variables):
            process = subprocess.Popen(
                [sys.executable, "-c", LOAD_PROGRAM, *spec],
                env=os.environ | cache_variables | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


def test_two_processes_convert_the_model_once_after_a_killed_conversion(model_loader, tmp_path):
    killed_process = model_loader()
    assert any("Converting" in line for line in killed_process.stderr)
    killed_process.kill()
    killed_process.wait()
    assert not list((tmp_path / "models").glob("*.gguf"))

    processes = [model_loader(), model_loader()]
    stdouts, stderrs = zip(*(process.communicate() for process in processes), strict=True)
    [file] = (tmp_path / "models").rglob("*.gguf")
    assert stdouts == (f"{file}\n", f"{file}\n")
    assert "".join(stderrs).count("Converting") == 1
    assert not list(tmp_path.rglob("*.safetensors"))
    file.unlink()


def test_download_without_a_network_raises_a_connection_error(model_loader):
    _, stderr = model_loader(HF_HUB_OFFLINE="1").communicate()
    assert "ModelError: Could not download" in stderr
    assert "Check the connection" in stderr


async def test_file_in_the_hub_cache_loads_without_a_network(model_loader, tmp_path):
    repository = tmp_path / "hub" / "models--owner--repo"
    commit = "0" * 40
    file = repository / "snapshots" / commit / "small" / "model.gguf"
    file.parent.mkdir(parents=True)
    file.symlink_to((await LocalModel().server()).path)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    process = model_loader("owner/repo/small/model.gguf", HF_HUB_OFFLINE="1")
    assert process.communicate() == (f"{file}\n", "")


async def test_unwritable_cache_directory_raises(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VIEWFINDER_CACHE", str(tmp_path / "file"))
    with pytest.raises(ModelError, match="set VIEWFINDER_CACHE"):
        await LocalModel().server()


async def test_load_can_be_retried_after_a_missing_file_is_created(tmp_path):
    path = tmp_path / "Mödel one.GGUF"
    model = LocalModel(path)
    with pytest.raises(ModelError, match=f"no model file at {path}") as raised:
        await model.generate("Hi")
    assert raised.value.kind == "not_found"
    path.symlink_to((await LocalModel().server()).path)
    assert await model.server() == await LocalModel().server()


@pytest.mark.parametrize("size", [0, 100, 5_000_000])
async def test_truncated_file_raises_without_output(tmp_path, capfd, size):
    path = tmp_path / "truncated.gguf"
    with (await LocalModel().server()).path.open("rb") as complete_file:
        path.write_bytes(complete_file.read(size))
    capfd.readouterr()
    with pytest.raises(ModelError, match=f"could not load {path}"):
        await LocalModel(path).generate("Hi")
    assert capfd.readouterr() == ("", "")


async def test_missing_extra_raises_usage_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(UsageError, match=r'needs xllamacpp.*pip install "\.\[local\]"'):
        await LocalModel().generate("Hi")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "llama3"}, "names no GGUF file"),
        ({"spec": ""}, "names no GGUF file"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"context_window": 0}, "context_window must be at least 1"),
        ({"temprature": 1}, "Unknown option"),
    ],
)
def test_invalid_option_raises_usage_error(options, message):
    with pytest.raises(UsageError, match=message):
        LocalModel(**options)
