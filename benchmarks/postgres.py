"""Viewfinder and LangGraph on one PostgreSQL with its default, durable settings. Linux only.

    python3 scripts/bench.py postgres [--seconds 10] [--conversations 100] [--langgraph VENV]

Each node is a process that keeps its share of the conversations running. A run is ten ticks: nine
calls of a tool, then an answer. The model is a function that replies immediately, so this measures
only the framework and the database. LangGraph gets a bare graph with no chat model class, and a
pool. Its default writes checkpoints in the background; `sync` waits for them, as Viewfinder does.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.workloads import NO_TELEMETRY_ENVIRONMENT
from benchmarks.support.processes import read_cpu_seconds
from benchmarks.support.venvs import PEERS_DIRECTORY, ensure_venv
from tests.stores.postgres import Cluster, execute_sql
from tests.waiting import wait_until_sync

NODE_SCRIPT = Path(__file__).parent / "support" / "postgres_node.py"
LANGGRAPH_REQUIREMENTS = [
    "langgraph==1.3.6",
    "langgraph-checkpoint-postgres==3.3.1",
    "psycopg[binary,pool]",
]
COST_COLUMNS = "Commits | Rows | WAL, kB | Database CPU, ms |\n|---|---|---|---|---|---|---|"


class Node(contextlib.AbstractContextManager):
    """A process that runs workloads on `framework`. It exits when its stdin is closed."""

    def __init__(self, python, framework, url):
        self._process = subprocess.Popen(
            [python, NODE_SCRIPT, framework, url],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | NO_TELEMETRY_ENVIRONMENT,
            text=True,
        )
        if not self._process.stdout.readline():
            sys.exit(f"The {framework} node exited with code {self._process.wait()} at start-up.")

    def start_workload(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)

    def read_result(self):
        return json.loads(self._process.stdout.readline())

    def __exit__(self, *_):
        self._process.communicate()


class DatabaseCounters(NamedTuple):
    commits: float
    rows_written: float
    wal_bytes: float
    cpu_seconds: float


def read_counters(cluster, url):
    """Return the server's counters, once the other clients have disconnected and reported."""
    count_clients = "SELECT count(*) FROM pg_stat_activity WHERE datname ~ 'test'"
    wait_until_sync(lambda: execute_sql(url, count_clients)[0][0] <= 1, interval=0.1)
    [(commits, rows_written, wal_bytes)] = execute_sql(
        url,
        "SELECT txid_current(), coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0), "
        "pg_current_wal_lsn() - '0/0' FROM pg_stat_user_tables",
    )
    server_pid = cluster.process.pid
    child_pids = Path(f"/proc/{server_pid}/task/{server_pid}/children").read_text().split()
    cpu_seconds = 0
    for pid in [server_pid, *child_pids]:
        with contextlib.suppress(OSError):  # A backend may have exited.
            cpu_seconds += read_cpu_seconds(pid, include_exited_children=True)
    return DatabaseCounters(float(commits), float(rows_written), float(wal_bytes), cpu_seconds)


def report_throughput(cluster, python, framework, *, node_count, workload, options):
    """Print a table row with the rate of `workload`, and the database's cost per operation."""
    url = cluster.create_database()
    with Node(python, framework, url):  # Creates the tables, outside the measurement.
        pass
    before = read_counters(cluster, url)
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(Node(python, framework, url)) for _ in range(node_count)]
        for node in nodes:
            node.start_workload(workload, options.conversations // node_count, options.seconds)
        counts, durations = zip(*[node.read_result() for node in nodes], strict=True)
    after = read_counters(cluster, url)
    operation_count = sum(counts)
    cost = DatabaseCounters._make(
        (end - start) / operation_count for start, end in zip(before, after, strict=True)
    )
    print(
        f"| {framework} | {node_count} | {operation_count / max(durations):,.0f} "
        f"| {cost.commits:.2f} | {cost.rows_written:.1f} | {cost.wal_bytes / 1000:.1f} "
        f"| {cost.cpu_seconds * 1000:.2f} |",
        flush=True,
    )


def report_first_text(cluster, label, python, framework, *, worker_framework=None):
    """Print a table row with the latency that the database adds to the first text."""
    url = cluster.create_database()
    baseline, _ = measure_first_text(python, framework, url="")
    with contextlib.ExitStack() as stack:
        if worker_framework:
            stack.enter_context(Node(python, worker_framework, url))
        median, p95 = measure_first_text(python, framework, url)
    print(
        f"| {label} | {(median - baseline) * 1000:.1f} | {(p95 - baseline) * 1000:.1f} |",
        flush=True,
    )


def measure_first_text(python, framework, url):
    with Node(python, framework, url) as node:
        node.start_workload("first_text")
        return node.read_result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--conversations", type=int, default=100)
    parser.add_argument(
        "--langgraph", type=Path, default=PEERS_DIRECTORY / "langgraph_postgres", metavar="VENV"
    )
    options = parser.parse_args()
    own_python = sys.executable
    langgraph_python = ensure_venv(options.langgraph, LANGGRAPH_REQUIREMENTS)
    pythons = {
        "viewfinder": own_python,
        "langgraph": langgraph_python,
        "langgraph-sync": langgraph_python,
    }

    with Cluster() as cluster:
        print(f"| Costs per tick | Nodes | Ticks a second | {COST_COLUMNS}")
        for node_count in (1, 2):
            for framework, python in pythons.items():
                report_throughput(
                    cluster,
                    python,
                    framework,
                    node_count=node_count,
                    workload="ticks",
                    options=options,
                )

        print(f"\n| The store alone, costs per append | Nodes | Appends a second | {COST_COLUMNS}")
        for node_count in (1, 2):
            report_throughput(
                cluster,
                own_python,
                "viewfinder",
                node_count=node_count,
                workload="appends",
                options=options,
            )

        print("\n| Added to first text | Median, ms | 95th percentile, ms |\n|---|---|---|")
        report_first_text(cluster, "viewfinder, no worker", own_python, "viewfinder-sender")
        report_first_text(cluster, "viewfinder, one node", own_python, "viewfinder")
        report_first_text(
            cluster,
            "viewfinder, run on another node",
            own_python,
            "viewfinder-sender",
            worker_framework="viewfinder",
        )
        for framework in ("langgraph", "langgraph-sync"):
            report_first_text(cluster, framework, langgraph_python, framework)


if __name__ == "__main__":
    main()
