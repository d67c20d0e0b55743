"""These tests need the Arrow plugin, pyarrow and MinIO, and fail without them. `make test-arrow`
fetches all three."""

import uuid

import pytest
import stores


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with stores.minio(tmp_path_factory.mktemp("minio")) as address:
        yield address


@pytest.fixture
def bucket(minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{minio}")
    return stores.Bucket(minio, uuid.uuid4().hex)


@pytest.fixture
def proxy(bucket, monkeypatch):
    with stores.proxy_to(bucket.address) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        yield started
