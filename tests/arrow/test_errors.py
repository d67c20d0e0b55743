"""Files that cannot be read: the error names the file, the row group and the column."""

import base64
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from cases import slow_cases
from columnar_files import (
    KINDS,
    SELECTIONS,
    config_of,
    examples,
    inspect,
    requests,
    requests_table,
    write_table,
)
from peak_memory import measure_peak_megabytes, unsanitized
from program import train, write
from pyarrow.parquet import encryption
from texts import train_text

FIELDS = {"y": "label", "c": "category"}
TABLE = {"y": [0, 1] * 1500, "c": [f"value {number}" for number in range(3000)]}


def error_of(path, fields=FIELDS, *settings):
    return inspect(path, fields, *settings, count=0, status=1).stderr


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("parquet", "t: it is truncated"),
        ("orc", "t: cannot read its schema"),
        ("arrow", "t: it is truncated"),
        ("stream", "t: record batch 2: "),
    ],
)
def test_a_truncated_file(kind, words):
    path = write_table("t", TABLE, kind)
    path.write_bytes(path.read_bytes()[:-2000])
    assert words in error_of("t", FIELDS, "data.max_bad=100%")


def test_a_damaged_page_matters_only_if_its_column_is_read():
    path = write_table("t", TABLE | {"d": TABLE["y"]}, write_page_checksum=True, compression="none")
    path.write_bytes(path.read_bytes().replace(b"value 1500", b"valve 1500"))
    assert "t: row group 1: column c: could not verify page integrity" in error_of("t")
    assert len(examples("t", {"y": "label", "d": "category"})) == 3000


@pytest.mark.parametrize("kind", ["arrow", "stream"])
def test_damaged_offsets_in_an_arrow_file(kind):
    path = write_table("t", {"y": [0] * 4, "c": ["a", "b", "c" * 77, "d"]}, kind, rows=2)
    path.write_bytes(path.read_bytes().replace(b"M\0\0\0N\0\0\0", b"\0\0\0\x70N\0\0\0"))
    assert "t: record batch 1: column c: " in error_of("t")


def test_a_damaged_stripe():
    path = write_table("t", TABLE, "orc", compression="zlib")
    content = bytearray(path.read_bytes())
    middle = len(content) * 2 // 5
    content[middle : middle + 200] = b"\xff" * 200
    path.write_bytes(content)
    assert "t: stripe 0: column c: " in error_of("t")


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, _):
        return base64.b64encode(key)


@pytest.mark.parametrize("has_plain_footer", [False, True])
def test_an_encrypted_file(has_plain_footer):
    settings = encryption.EncryptionConfiguration(
        footer_key="f", column_keys={"k": ["c"]}, plaintext_footer=has_plain_footer
    )
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    write_table("t", TABLE, encryption_properties=properties)
    place = "t: row group 0: column c" if has_plain_footer else "t"
    assert f"{place}: it is encrypted" in error_of("t")


UNION = pa.UnionArray.from_sparse(pa.array([0], "int8"), [pa.array([1]), pa.array(["a"])])


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (UNION, "it is a union, which cannot be a feature"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "it is an interval"),
        (pa.array([{"a": 1}]), "it is a struct, which cannot be a feature; list its keys"),
        (pa.array([{"a": 1}], pa.map_(pa.string(), pa.int8())), "it is a map"),
    ],
)
def test_a_type_that_cannot_be_a_feature_matters_only_if_it_is_listed(column, words):
    write_table("t", {"y": [1], "c": column, "d": [5]}, "arrow")
    assert f"t: column c: {words}" in error_of("t")
    assert examples("t", {"y": "label", "d": "number"}) == [{"y": 1, "d": 5}]


def test_a_file_with_none_of_the_features():
    write_table("t", {"y": [1], "other": [2]})
    assert "t: none of its columns is a feature in [fields]\n  It has: y, other" in error_of("t")


def test_a_bad_value_is_a_bad_record_with_its_place():
    write_table("t", {"y": [1] * 2500 + [7] + [0] * 499, "c": TABLE["c"]})
    assert 't: row group 2, row 500: field y: "7" is not a label' in error_of("t")
    train("data.train=t", "data.max_bad=1", config=config_of(FIELDS))
    assert json.loads(Path("out/rejects.jsonl").read_text())["place"] == "t: row group 2, row 500"


def test_the_limit_on_nesting():
    for depth in 64, 65:
        value = "a"
        for _ in range(depth):
            value = {"k": value}
        write_table(f"{depth}", {"y": [1], "c": [value]}, store_schema=False)
    name = "c" + ".k" * 64
    assert examples("64", {"y": "label", name: "category"}) == [{"y": 1, name: "a"}]
    assert "65: column c: it is nested more than 64" in error_of(
        "65", {"y": "label", f"{name}.k": "category"}
    )


def test_the_limit_on_a_row():
    write_table("t", {"y": [1, 1], "c": [list(range(1000)), list(range(1100))]})
    assert "row 1: its texts and lists hold more than the 1024 bytes" in error_of(
        "t", FIELDS, "data.max_record=1K"
    )


@unsanitized
@pytest.mark.parametrize("kind", KINDS)
def test_the_limit_on_a_row_group_holds_before_it_is_decompressed(kind):
    options = {"use_dictionary": False, "write_batch_size": 16} if kind == "parquet" else {}
    table = {"y": [1] * 1000, "c": pa.repeat("x" * 100000, 1000)}
    write_table("t", table, kind, compression="zstd", **options)
    limited = "inspect", "-c", config_of(FIELDS), "data.train=t", "data.max_row_group=20M"
    assert Path("t").stat().st_size < 1 << 20
    assert " 0: it needs more than 20971520 bytes" in error_of("t", FIELDS, limited[-1])
    peak = measure_peak_megabytes(*limited, status=1)
    assert peak < 100 or kind == "orc", peak


def test_aligned_translations_must_be_lines():
    write_table("t", {"source": ["a b"]})
    failed = train_text("translate", "data.train=t", "data.train_target=t", status=2)
    assert "t has columns and not lines" in failed.stderr


@pytest.mark.parametrize("kind", slow_cases(KINDS, quick=["arrow"]))
def test_random_damage_gives_an_error_or_examples_and_never_a_crash(kind):
    original = write_table("t", requests_table(requests(40)), kind, rows=20).read_bytes()
    fields, settings = SELECTIONS["explode"]
    chance, statuses = random.Random(1), set()
    for _ in range(40):
        damaged = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(8, len(damaged))] = chance.choice([0, 1, 127, 255])
        write("t", damaged)
        result = inspect("t", fields, *settings, "data.max_row_group=50M", count=0, status=None)
        assert result.returncode == 0 or (result.returncode == 1 and "t: " in result.stderr)
        statuses.add(result.returncode)
    assert 1 in statuses
