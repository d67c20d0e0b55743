"""Archives and downloads, in the cases where the defaults of libarchive and libcurl are wrong."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from containers import tar
from hubs import COMMIT, hub
from program import CTR, clicks, run, train, write
from texts import train_text

ROWS, BLOCK = 20, 512


def inspect(content, through="file", members="", status=0):
    name, stdin = (write("input", content), b"") if through == "file" else ("-", content)
    source = f"data.train={name}{members}"
    return run("inspect", "-c", CTR, "-n", 0, source, stdin=stdin, status=status)


def examples(*arguments):
    return json.loads(inspect(*arguments).stdout)["examples"]


def day(number):
    return tar({f"day_{number}": clicks(ROWS).encode()})


@pytest.mark.parametrize("through", ["file", "pipe"])
@pytest.mark.parametrize("packing", [bytes, gzip.compress], ids=["tar", "tar.gz"])
def test_concatenated_tars_are_all_read(packing, through):
    parts = [day(0), tar({}), day(1), day(2)]
    assert examples(b"".join(map(packing, parts)), through) == 3 * ROWS


def test_a_member_of_a_later_tar_can_be_chosen():
    assert examples(day(0) + day(1), "file", "::day_1") == ROWS


def test_a_later_tar_that_is_cut_short_is_an_error():
    members_end = BLOCK + -(-len(clicks(ROWS)) // BLOCK) * BLOCK
    for size in 100, members_end:
        assert "truncated" in inspect(day(0) + day(1)[:size], status=1).stderr


def test_gzips_checksum_after_the_last_tar_is_checked():
    packed = gzip.compress(day(0) + day(1))
    assert "checksum" in inspect(packed[:-8] + bytes(4) + packed[-4:], status=1).stderr


def test_records_that_were_appended_to_a_tar_are_an_error():
    assert "damaged" in inspect(day(0) + clicks(ROWS).encode(), status=1).stderr


@pytest.mark.skipif(not shutil.which("zip"), reason="there is no zip")
@pytest.mark.parametrize("through", ["file", "pipe"])
def test_an_encrypted_zip_member_is_reported_as_encrypted(through):
    for name, flags in ("secret", ["-P", "word"]), ("plain", []):
        subprocess.run(["zip", "-q", *flags, "both.zip", write(name, clicks(ROWS))], check=True)
    content = Path("both.zip").read_bytes()
    said = inspect(content, through, status=1).stderr
    assert "secret: it is encrypted" in said and "damaged" not in said
    assert examples(content, "file", "::plain") == ROWS


def test_a_download_that_is_cut_short_is_not_cached():
    train_text("classify")
    with hub("out/model", redirects=True, cut="model.safetensors") as (variables, _):
        failed = run("eval", "hf:owner/name", "synth:9", env=variables, status=1)
    assert "ends after 10 of" in failed.stderr and not list(Path("cache").rglob("*.incomplete"))
    with hub("out/model", redirects=True) as (variables, _):
        run("eval", "hf:owner/name", "synth:9", env=variables)


def test_a_cached_file_is_named_by_its_own_etag_and_not_a_redirects():
    train_text("classify")
    with hub("out/model", redirects=True) as (variables, _):
        run("eval", "hf:owner/name", "synth:9", env=variables)
    links = list(Path("cache/models--owner--name/snapshots", COMMIT).iterdir())
    assert len(links) > 1
    for link in links:
        content = Path("out/model", link.name).read_bytes()
        assert link.read_bytes() == content
        assert link.resolve().name == hashlib.sha1(content).hexdigest()


@pytest.mark.parametrize(("value", "is_offline"), [("ON", True), ("on", True), ("OFF", False)])
def test_hf_hub_offline_accepts_on_and_off(value, is_offline):
    with hub("nothing") as (variables, asked):
        variables["HF_HUB_OFFLINE"] = value
        said = run("eval", "hf:owner/name", "synth:9", env=variables, status=1).stderr
    assert ("HF_HUB_OFFLINE is set" in said) == is_offline
    assert bool(asked) != is_offline


def test_skipped_links_in_an_archive_are_logged():
    os.link(write("days/a", clicks(5)), "days/b")
    with tarfile.open("days.tar", "w") as archive:
        archive.add("days")
    assert "only the files themselves" in train("data.train=days.tar").stderr
