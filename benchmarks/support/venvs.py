"""Virtual environments for the frameworks that the benchmarks compare with."""

import shutil
import subprocess
import sys
from pathlib import Path

PEERS_DIRECTORY = Path(__file__).resolve().parents[2] / ".tools" / "peers"


def ensure_venv(venv: Path, requirements: list[str]) -> str:
    """Return the Python of `venv`, creating it with `requirements` on first use.

    An environment that was made with other requirements or another Python is replaced.
    """
    python = str(venv / "bin" / "python")
    stamp_file = venv / "installed"
    stamp = "\n".join([sys.version, *requirements])
    if stamp_file.exists() and stamp_file.read_text() == stamp:
        return python
    clear_option = ["--clear"] if stamp_file.exists() else []  # Never clear a foreign directory.
    subprocess.run([sys.executable, "-m", "venv", *clear_option, venv], check=True)
    if shutil.which("uv"):
        install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
    else:
        install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, *requirements], check=True)
    stamp_file.write_text(stamp)
    return python
