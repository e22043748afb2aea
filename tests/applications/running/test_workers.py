"""`Workers` leaves the caller's process as it was, and says in a line what is wrong with a cluster."""

import os
import subprocess
import sys
import threading

import dask.config
import psutil
import pytest
from distributed import LocalCluster

import pmjump as pj

LOOPBACK = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


def test_local_workers_keep_to_themselves(monkeypatch):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "XLA_PYTHON_CLIENT_PREALLOCATE"]
    unset = {*names, "MKL_NUM_THREADS", "PYTHONHASHSEED", "PJRT_NPROC", "MALLOC_TRIM_THRESHOLD_"}
    for name in unset:
        monkeypatch.delenv(name, raising=False)
    settings = repr(dask.config.config)
    with pj.Workers(2) as workers:
        assert list(workers.map(os.getenv, [[name] for name in names], 3)) == ["1", "1", "false"]
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr for process in processes for c in process.net_connections() if c.status == "LISTEN"]
        assert {address.ip for address in listening} == {"127.0.0.1"}
        assert 8787 not in {address.port for address in listening}
        assert not unset & set(os.environ)
    assert not unset & set(os.environ)
    assert repr(dask.config.config) == settings


def test_a_scheduler_without_workers_is_reported_and_a_late_worker_is_used(caplog):
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", **LOOPBACK) as cluster:
        hasty = pj.Workers(scheduler=cluster.scheduler_address, patience_s=0)
        with hasty, pytest.raises(ConnectionError, match="has no workers"):
            list(hasty.map(abs, [[-1]], 1))
        caplog.clear()
        threading.Timer(2, cluster.scale, [1]).start()
        with pj.Workers(scheduler=cluster.scheduler_address) as patient:
            assert list(patient.map(abs, [[-1]], 1)) == [1]
        assert "Waiting 60 seconds" in caplog.text


def test_a_scheduler_that_stops_gives_one_line():
    serve = f"""
import time, distributed
cluster = distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp://", **{LOOPBACK})
print(cluster.scheduler_address, flush=True)
while not any(task.state == "processing" for task in list(cluster.scheduler.tasks.values())):
    time.sleep(0.05)
print("working", flush=True)
time.sleep(100)
"""
    use = """
import sys, time, pmjump as pj
try:
    with pj.Workers(scheduler=sys.argv[1]) as workers:
        list(workers.map(time.sleep, [[100]] * 9, 9))
except ConnectionError as error:
    sys.exit(str(error))
"""
    with subprocess.Popen([sys.executable, "-c", serve], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            address = scheduler.stdout.readline().strip()
            user = subprocess.Popen([sys.executable, "-c", use, address], stderr=subprocess.PIPE, text=True)
            scheduler.stdout.readline()
            scheduler.kill()
            _, said = user.communicate(timeout=60)
        finally:
            scheduler.kill()
    assert len(said.splitlines()) == 1, said
    assert f"{address} has stopped" in said
