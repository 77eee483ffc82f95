"""Fits on a real cluster of processes, on loopback."""

import logging
import os
import signal
import socket
import sys

import pytest

from symem.runtime.errors import DataError, FitError, OptionError
from symem.scale import cluster

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def test_files_give_the_result_of_one_process(client, models, frame, tmp_path, steps, assert_same):
    frame[:140].to_parquet(tmp_path / "a.parquet")
    frame[140:].to_csv(tmp_path / "b.csv", index=False)
    model, options = models["intercepts"], steps["intercepts"] | {"weights": "count"}
    assert_same(model.fit(tmp_path, scheduler=client.scheduler.address, **options), model.fit(frame, **options))


@pytest.mark.parametrize("clustered", [True, False])
def test_a_dask_frame_gives_the_result_of_one_process(client, models, frame, steps, assert_same, clustered):
    model, options = models["mixture"], steps["mixture"] | {"bind": {"z": "label"}}
    found = model.fit(dd.from_pandas(frame, npartitions=4), scheduler=client if clustered else None, **options)
    assert_same(found, model.fit(frame, **options))


def test_a_damaged_partition_is_named(client, models, frame, tmp_path):
    model = models["mixture"]
    for name in ("a.parquet", "b.parquet"):
        frame[["x"]].to_parquet(tmp_path / name)
    with (tmp_path / "b.parquet").open("r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 200)  # the footer stays whole, so only the worker that reads the rows can tell
    with pytest.raises(DataError, match="b.parquet' cannot be read as Parquet"):
        model.fit(tmp_path, scheduler=client)

    spoilt = frame.astype({"x": str})
    spoilt.loc[233, "x"] = "abc"
    spoilt.to_csv(tmp_path / "spoilt.csv", index=False)
    for data in (tmp_path / "spoilt.csv", dd.from_pandas(spoilt, npartitions=3)):
        with pytest.raises(DataError, match="column 'x', row 234: 'abc'"):
            model.fit(data, scheduler=client)

    def unreadable(part):
        raise OSError("the disk is gone")

    with pytest.raises(FitError, match="partition failed on the cluster: OSError: the disk is gone"):
        model.fit(dd.from_pandas(frame, npartitions=2).map_partitions(unreadable, meta=frame), scheduler=client)


def test_killing_a_worker_changes_nothing(client, models, frame, tmp_path, steps, assert_same):
    frame.to_csv(tmp_path / "data.csv", index=False)
    model, killed = models["mixture"], []

    def kill(progress):
        if not killed:
            held = client.has_what()
            busiest = max(held, key=lambda worker: sum("Partition" in str(key) for key in held[worker]))
            assert any("Partition" in str(key) for key in held[busiest])
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGKILL)

    found = model.fit(tmp_path / "data.csv", scheduler=client, progress=kill, **steps["mixture"])
    assert killed
    assert_same(found, model.fit(frame, **steps["mixture"]))


def test_an_unreachable_scheduler_or_no_dask_is_refused(models, frame, tmp_path, monkeypatch):
    frame.to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.3)
    with socket.socket() as closed:  # held, so that nothing else takes the port, but never listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(OptionError, match=f"{address}: no Dask scheduler could be reached"):
            models["mixture"].fit(tmp_path / "data.csv", scheduler=address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(OptionError, match=r"pip install 'dask\[distributed\]'"):
            models["mixture"].fit(tmp_path / "data.csv", scheduler=address)


def test_a_worker_of_another_version_is_refused(client, models, frame, tmp_path, monkeypatch):
    frame.to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.setattr(cluster, "_version", lambda: "0.0.1")  # in this process alone
    with pytest.raises(FitError, match="this process has 0.0.1"):
        models["mixture"].fit(tmp_path / "data.csv", scheduler=client)
