"""Writes the columnar fuzzer's first inputs to corpus/columnar. It needs pyarrow."""

import pyarrow as pa
from columnar_files import KINDS, TYPED, requests, requests_table, write_table
from program import write

nested = requests_table(requests(12))
typed = {f"c{i}": pa.array([None, value], kind) for i, (value, kind, _) in enumerate(TYPED)}
for choice, table in enumerate([nested, nested, *[{"y": [0, 1], **typed}] * 2]):
    for kind in KINDS:
        if kind != "orc" or table is nested:
            options = {"compression": "none"} if kind == "parquet" else {}
            content = write_table("seed", table, kind, rows=8, **options).read_bytes()
            write(f"corpus/columnar/{kind}{choice}", bytes([choice]) + content)
