"""Install the benchmarks' dependencies, then run one benchmark.

python3 scripts/bench.py [NAME [OPTIONS]]    NAME is `peers` (the default) or a file in benchmarks/
"""

import subprocess

from bootstrap import PROJECT_ROOT, SetupError, activate_environment, resolve_program, run_script


def main(arguments: list[str]) -> int:
    """Run the benchmark that `arguments` name, and return its exit code."""
    name, *options = arguments or ["peers"]
    modules = _find_benchmark_modules()
    if name not in modules:
        raise SetupError(f"There is no benchmark {name!r}. Choose from: {', '.join(modules)}.")
    activate_environment("test")
    command = [resolve_program("python"), "-m", modules[name], *options]
    return subprocess.call(command, cwd=PROJECT_ROOT)


def _find_benchmark_modules() -> dict[str, str]:
    """Map each benchmark's name to its module."""
    paths = sorted((PROJECT_ROOT / "benchmarks").glob("*.py"))
    modules = {path.stem: f"benchmarks.{path.stem}" for path in paths}
    return modules | {"peers": "benchmarks.peers.run"}


if __name__ == "__main__":
    run_script(main)
