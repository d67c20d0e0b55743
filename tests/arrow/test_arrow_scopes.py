"""The test of tests/e2e/test_scopes.py, for the keys whose jobs need the Arrow plugin."""

import pyarrow as pa
import pytest
import scope_jobs
from columnar_files import write_table
from scopes import needs_arrow

from tests.e2e.test_scopes import check_inside, check_outside


@pytest.mark.parametrize(
    "key", list(filter(needs_arrow, scope_jobs.KEYS.values())), ids=lambda key: key.name
)
def test_a_key_warns_outside_each_clause_of_its_scope_and_never_inside(
    key, bucket, tmp_path, monkeypatch
):
    runner = scope_jobs.Runner(tmp_path, None)
    write_table("ctr.parquet", pa.Table.from_pylist(scope_jobs.IMPRESSIONS))
    runner.stored = bucket.put("ctr.jsonl", scope_jobs.FILES["ctr.jsonl"])
    monkeypatch.setitem(scope_jobs.VALUES, "publish.to", f"{bucket.url}/models")
    check_inside(runner, key)
    check_outside(runner, key)
