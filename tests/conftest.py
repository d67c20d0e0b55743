"""Fixtures for the end-to-end and parity tests."""

import os
import zlib
from pathlib import Path

import counting_model
import pytest
import stores
from program import BUILD, write

from tools.kafka.cluster import Cluster
from tools.kafka.registry import Registry

CLOSED_ENDPOINT = stores.isolate()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """With ONE_CASE=1, a parametrized test keeps only its last case, and those marked `asan`. With
    HALF=0 or HALF=1, only that half of the tests is kept, by a hash of their names."""
    kept = set(items)
    if os.environ.get("ONE_CASE"):
        last = {item.nodeid.partition("[")[0]: item for item in items}
        kept = {*last.values(), *(item for item in items if item.get_closest_marker("asan"))}
    if half := os.environ.get("HALF"):
        kept = {item for item in kept if zlib.crc32(item.name.encode()) % 2 == int(half)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets that DATA names. Without it, skips, or in CI fails."""
    folder = os.environ.get("DATA")
    if not folder or not Path(folder, "ctr").is_dir():
        reason = f"DATA does not name the data folder: it is {folder!r}"
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cluster():
    with Cluster(BUILD) as started:
        yield started


@pytest.fixture
def registry():
    with Registry() as started:
        yield started


@pytest.fixture
def tally():
    """The config of a model whose weights count how often each record was trained."""
    return write("tally.conf", counting_model.CONFIG)
