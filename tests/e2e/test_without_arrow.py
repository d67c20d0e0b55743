"""Columnar files and S3 addresses, for a program that has no Arrow plugin."""

import shutil

import program
import pytest
from counting_model import numbered, times_trained
from program import run, train, write

STARTS = {
    "parquet": b"PAR1\x15\4",
    "orc": b"ORC\n\6\n\4\0\0",
    "arrow": b"ARROW1\0\0",
    "stream": b"\xff\xff\xff\xff\x80\0\0\0",
}


@pytest.fixture(autouse=True)
def without_plugins(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    monkeypatch.setattr(program, "PIPELINE", shutil.copy(program.PIPELINE, tmp_path / "bin"))


@pytest.mark.parametrize("kind", STARTS)
def test_a_columnar_file_names_make_arrow_or_goes_to_the_command(tally, kind):
    write("table", STARTS[kind] + bytes(600) + b"\n" + numbered(0, 5).encode())
    log = train("data.train=table", config=tally, status=1).stderr
    assert "table: reading " in log and "Run `make arrow`" in log
    train("data.train=table", "data.pipe_command=tail -5", "--fresh", config=tally)
    assert times_trained() == [1] * 5


def test_s3_names_make_arrow_or_goes_to_the_command(tally):
    assert "Run `make arrow`" in train("data.train=s3://bucket/7", status=1).stderr
    assert "Run `make arrow`" in run("predict", "s3://bucket/model", status=1).stderr
    train("data.train=s3://bucket/7", "data.pipe_command=echo 1,{}", config=tally)
    assert times_trained() == [1]
    assert "Run `make arrow`" in run("predict", "out", "--parquet", "scores", status=1).stderr
    assert "no arrow: " in run("--version").stdout


@pytest.mark.parametrize("name", ["ORCID", "PARENT", "PAR1", "ARROW1"])
def test_a_header_that_starts_like_a_columnar_file_is_text(tally, name):
    write("log.csv", f"{name},click,serial\n0,1,7\n")
    train("data.train=log.csv", config=tally)
    assert times_trained() == [1]
