"""A Dask cluster on the loopback interface, whose worker processes a test can kill."""

import subprocess
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def start_dask_cluster(tmp_path, worker_count):
    """Yield the scheduler's address and the worker processes, which run in their own directory."""
    distributed = pytest.importorskip("distributed")
    (directory := tmp_path / "worker-directory").mkdir()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, protocol="tcp", scheduler_kwargs={"dashboard": False}, **options
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--no-dashboard", "--nthreads", "1"]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd=directory) for _ in range(worker_count)]
        try:
            cluster.wait_for_workers(worker_count, timeout=120)
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
