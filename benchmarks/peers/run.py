"""Compare agent frameworks against scripted_server.py. Linux only.

    python3 scripts/bench.py peers                              # everything
    python3 scripts/bench.py peers --only ours,agno --quick     # a short comparison

Each peer is installed in VENVS/<driver> on first use; Viewfinder runs in this interpreter. The
driver interface is in drivers/__init__.py, the workloads are in workloads.py. Each round runs
every driver once, and each figure is the median over the rounds.
"""

import argparse
import ast
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.support.venvs import PEERS_DIRECTORY, ensure_venv

DIRECTORY = Path(__file__).resolve().parent
QUICK_WORKLOADS = ["cold", "turn", "tools", "tokens", "history100", "history1000", "concurrent"]
SLOW_WORKLOADS = ["paced", "history10000", "construct", "memory", "durable", "crash"]
ALL_WORKLOADS = QUICK_WORKLOADS + SLOW_WORKLOADS
COLD_STARTS_PER_ROUND = 3
SECONDS_PER_WORKLOAD = 0.5
GOALS = frozendict(
    cold_wall_ms=3,
    turn_cpu_ms=4,
    step_cpu_ms=5,
    token_cpu_us=5,
    paced_token_cpu_us=1.5,
    history1000_cpu_ms=10,
    history10000_cpu_ms=15,
    concurrent_cpu_s=5,
    durable_cpu_ms=4,
    idle_kb=1,
)
"""For each metric, the target ratio of the best peer's value to Viewfinder's."""
PRINT_VERSIONS = (
    "import sys, json, importlib.metadata;"
    "print(json.dumps({name: importlib.metadata.version(name) for name in sys.argv[1:]}))"
)

type Results = dict[str, dict[str, float]]
"""The value of each metric, by driver."""


class DriverError(Exception):
    """A driver's process failed. The message is the end of its stderr."""


def read_requirements(driver: str) -> list[str]:
    """Return a driver's `REQUIRES` without importing it, which would need them installed."""
    for node in ast.parse((DIRECTORY / "drivers" / f"{driver}.py").read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "REQUIRES":
            return list(ast.literal_eval(node.value))
    return []


def ensure_python(driver: str, venvs: Path) -> str:
    """Return the driver's interpreter, installing its requirements on first use."""
    venv = venvs / driver
    if requirements := read_requirements(driver):
        return ensure_venv(venv, requirements)
    python = venv / "bin" / "python"  # The user may provide one, to measure another checkout.
    return str(python) if python.exists() else sys.executable


def get_versions(driver: str, python: str) -> dict[str, str]:
    names = [re.split(r"[\[=<>~]", requirement)[0] for requirement in read_requirements(driver)]
    result = subprocess.run([python, "-c", PRINT_VERSIONS, *names], capture_output=True, text=True)
    return dict(json.loads(result.stdout or "{}"))


@contextmanager
def start_scripted_server() -> Iterator[str]:
    """Yield the base URL of a new server process."""
    command = [sys.executable, DIRECTORY / "scripted_server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            if not url:
                sys.exit("The scripted server did not start.")
            yield url
        finally:
            process.terminate()


def group_by_process(workloads: list[str]) -> list[list[str]]:
    """Return the workloads of each process of one round. A cold start or a crash needs its own."""
    groups = []
    if "cold" in workloads:
        groups += [["cold"]] * COLD_STARTS_PER_ROUND
    if warm_workloads := [name for name in workloads if name not in ("cold", "crash")]:
        groups.append(warm_workloads)
    if "crash" in workloads:
        groups += [["crash"], ["recover"]]
    return groups


def measure_round(
    driver: str, python: str, url: str, workloads: list[str]
) -> Iterator[tuple[str, float]]:
    """Yield the metric and value of each sample of one round.

    Raises:
        DriverError: A process failed. The samples that it printed are yielded first.
    """
    command = [python, DIRECTORY / "workloads.py", driver, url, str(SECONDS_PER_WORKLOAD)]
    with tempfile.TemporaryDirectory() as directory:
        for group in group_by_process(workloads):
            started_at = time.monotonic()
            result = subprocess.run(
                [*command, ",".join(group), Path(directory, "db")],
                capture_output=True,
                text=True,
                timeout=300,
            )
            yield from parse_samples(result.stdout, started_at)
            if result.returncode:
                raise DriverError(result.stderr.strip()[-2000:])


def parse_samples(output: str, started_at: float) -> Iterator[tuple[str, float]]:
    for line in output.splitlines():
        if not line.startswith('{"'):  # The framework's own output.
            continue
        for metric, value in json.loads(line).items():
            if metric == "answered_at":
                yield "cold_wall_ms", (value - started_at) * 1e3
            else:
                yield metric, value


def format_value(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def format_lead_and_goal(results: Results, metric: str) -> list[str]:
    peer_values = [
        values[metric]
        for driver, values in results.items()
        if metric in values and driver not in ("ours", "floor_aiohttp")
    ]
    if not (peer_values and metric in GOALS and metric in results.get("ours", ())):
        return ["", ""]
    return [f"{min(peer_values) / results['ours'][metric]:.1f}x", f"{GOALS[metric]}x"]


def format_table(results: Results) -> str:
    rows = [["", *results, "lead", "goal"]]
    for metric in dict.fromkeys(metric for values in results.values() for metric in values):
        cells = [format_value(values.get(metric)) for values in results.values()]
        rows.append([metric, *cells, *format_lead_and_goal(results, metric)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, row, widths, strict=True))} |" for row in rows)


def parse_options() -> argparse.Namespace:
    """Parse the command line. `only` and `workloads` become lists, and defaults are filled in."""
    all_drivers = sorted(path.stem for path in (DIRECTORY / "drivers").glob("[!_]*.py"))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default=",".join(all_drivers), help="default: %(default)s")
    parser.add_argument("--workloads", help=f"default: {','.join(ALL_WORKLOADS)}")
    parser.add_argument(
        "--quick", action="store_true", help="one short round of the main workloads"
    )
    parser.add_argument("--rounds", type=int, help="default: 3, or 1 with --quick")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--venvs", type=Path, default=PEERS_DIRECTORY)
    parser.add_argument(
        "--sdk-transport",
        choices=["default", "aiohttp"],
        default="aiohttp",
        help="the HTTP client under the OpenAI SDK; the default is the peers' fastest",
    )
    options = parser.parse_args()
    default_workloads = QUICK_WORKLOADS if options.quick else ALL_WORKLOADS
    options.only = options.only.split(",")
    options.workloads = options.workloads.split(",") if options.workloads else default_workloads
    options.rounds = options.rounds or (1 if options.quick else 3)
    unknown_drivers = set(options.only) - set(all_drivers)
    unknown_workloads = set(options.workloads) - set(ALL_WORKLOADS)
    if unknown_names := unknown_drivers | unknown_workloads:
        parser.error(f"no such driver or workload: {', '.join(sorted(unknown_names))}")
    return options


def main() -> int:
    options = parse_options()
    pythons = {driver: ensure_python(driver, options.venvs) for driver in options.only}
    # The peers are installed with their bytecode. Viewfinder's is written by its first cold start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["BENCH_SDK_TRANSPORT"] = options.sdk_transport

    samples = {driver: defaultdict(list) for driver in pythons}
    errors = {}
    with start_scripted_server() as url:
        for _ in range(options.rounds):
            for driver, python in pythons.items():
                if driver in errors:
                    continue
                try:
                    for metric, value in measure_round(driver, python, url, options.workloads):
                        samples[driver][metric].append(value)
                except (DriverError, subprocess.TimeoutExpired) as error:
                    errors[driver] = str(error)
                    print(f"{driver} failed:\n{error}", file=sys.stderr)

    results = {
        driver: {metric: statistics.median(values) for metric, values in samples[driver].items()}
        for driver in pythons
    }
    report = {
        "python": platform.python_version(),
        "sdk_transport": options.sdk_transport,
        "versions": {driver: get_versions(driver, python) for driver, python in pythons.items()},
        "results": results,
        "samples": samples,
        "errors": errors,
    }
    print(json.dumps(report, indent=1) if options.json else format_table(results))
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
