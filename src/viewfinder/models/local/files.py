"""Resolution of a local model spec to a GGUF file, which is downloaded if necessary."""

import os
import shutil
import sys
from pathlib import Path

import platformdirs
lazy from filelock import FileLock
lazy from huggingface_hub import hf_hub_download, try_to_load_from_cache

from viewfinder.records.errors import ModelError
lazy from viewfinder.models.local import granite

_DEFAULT_REPOSITORY = "ibm-granite/granite-4.0-350m"
_DEFAULT_REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
_DEFAULT_FILENAME = "granite-4.0-350m-q8_0.gguf"
_NOT_FOUND_STATUSES = (401, 403, 404)


def resolve_model_file(spec: str | None) -> Path:
    """Return the path of a GGUF file. The network is used only if the file is not on disk.

    Args:
        spec: A path, `OWNER/REPO/FILE.gguf` on Hugging Face, or None for the default model.

    Raises:
        ModelError: The file does not exist, or cannot be downloaded or saved.
    """
    if spec is None:
        return _ensure_default_model()
    path = Path(spec).expanduser()
    if path.is_file():
        return path.resolve()
    if spec.count("/") < 2 or path.is_absolute() or spec.startswith("."):
        raise ModelError(
            f"There is no model file at {path.absolute()}. "
            "Correct the path, or name a file on Hugging Face as OWNER/REPO/FILE.gguf.",
            kind="not_found",
        )
    owner, repository_name, filename = spec.split("/", 2)
    repository = f"{owner}/{repository_name}"
    cached_path = try_to_load_from_cache(repository, filename)
    if isinstance(cached_path, str):
        return Path(cached_path)
    return _download_file(repository, filename)


def _ensure_default_model() -> Path:
    """Return the path of the default model, building the file first if it is not cached."""
    cache_directory = os.getenv("VIEWFINDER_CACHE") or platformdirs.user_cache_dir("viewfinder")
    model_path = Path(cache_directory, "models", _DEFAULT_FILENAME).expanduser().absolute()
    if model_path.exists():
        return model_path

    _print_progress(f"Preparing the local model, {_DEFAULT_REPOSITORY}. This is done once.")
    try:
        model_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(model_path.with_suffix(".lock")):
            if not model_path.exists():  # Another process may have built it while holding the lock.
                _build_default_model(model_path)
    except OSError as error:
        raise ModelError(
            f"The local model could not be saved in {model_path.parent}: {error}. It needs 1.1 GB. "
            "Free that much space, or set VIEWFINDER_CACHE to another directory.",
            retryable=False,
        ) from error
    return model_path


def _build_default_model(model_path: Path) -> None:
    """Download and convert the checkpoint in a sibling directory, then rename it atomically."""
    work_directory = model_path.with_suffix(".partial")
    _print_progress("Downloading 710 MB...")
    for filename in granite.CHECKPOINT_FILENAMES:
        _download_file(_DEFAULT_REPOSITORY, filename, _DEFAULT_REVISION, work_directory)
    _print_progress("Converting...")
    temporary_path = work_directory / model_path.name
    granite.convert_checkpoint(work_directory, temporary_path)
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())
    temporary_path.replace(model_path)
    shutil.rmtree(work_directory)
    _print_progress(f"Saved as {model_path}")


def _download_file(
    repository: str, filename: str, revision: str = "main", output_directory: Path | None = None
) -> Path:
    """Download a file from Hugging Face, by default into its cache, and return the path."""
    try:
        path = hf_hub_download(repository, filename, revision=revision, local_dir=output_directory)
    except Exception as error:  # The library propagates its HTTP clients' and the OS's errors.
        summary = f"Could not download {filename} from {repository} on Hugging Face."
        cause = error.__cause__ or error
        response = getattr(cause, "response", None)
        if getattr(response, "status_code", None) in _NOT_FOUND_STATUSES:
            raise ModelError(
                f"{summary} Check the name. A private or gated model also needs HF_TOKEN.",
                kind="not_found",
            ) from error
        raise ModelError(
            f"{summary} Check the connection, or name a file on disk as local:PATH.gguf. "
            f"The cause: {cause}",
            kind="connection",
            retryable=False,
        ) from error
    return Path(path)


def _print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
