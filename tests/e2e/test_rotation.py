"""A file is trained once, whatever happens to its name."""

import gzip
import json
import os
import shutil
import subprocess
import time
import zipfile
from pathlib import Path

import pytest
from counting_model import numbered, times_trained
from program import Running, checkpoints, summary, train, write
from streams import await_examples, await_metrics, live_job

LOG, ROTATED = Path("in/app.log"), Path("in/app.log.1")


def append(path, text, age=0):
    with open(path, "a") as file:
        file.write(text)
    if age:
        os.utime(path, (time.time() - age,) * 2)


def compress(path, keep=False):
    subprocess.run(["gzip", *["-k"] * keep, path], check=True)


def rename():
    LOG.rename(ROTATED)


def rename_and_compress():
    LOG.rename(ROTATED)
    compress(ROTATED)


def rename_by_date():
    LOG.rename("in/2026-01-01.csv")


def copy_and_truncate():
    shutil.copy2(LOG, ROTATED)
    os.truncate(LOG, 0)


def zip_up():
    with zipfile.ZipFile("in/app.log-20260101.zip", "w") as archive:
        archive.write(LOG, "app.log")
    LOG.unlink()


@pytest.mark.parametrize(
    "rotate", [rename, rename_and_compress, rename_by_date, copy_and_truncate, zip_up]
)
@pytest.mark.parametrize("steps", [7, ""])
def test_a_log_that_grew_and_was_rotated_is_trained_once(tally, rotate, steps):
    write(LOG, numbered(0, 1000))
    train("data.train=in", f"train.max_steps={steps}", config=tally)
    append(LOG, numbered(1000, 1500))
    rotate()
    append(LOG, numbered(1500, 2500))
    for _ in range(2):
        train("data.train=in", config=tally)
        assert times_trained() == [1] * 2500


def test_a_log_is_followed_through_several_rotations(tally):
    for turn in range(4):
        for number in 3, 2:
            if Path(f"{LOG}.{number}.gz").exists():
                os.rename(f"{LOG}.{number}.gz", f"{LOG}.{number + 1}.gz")
        if ROTATED.exists():
            compress(ROTATED.rename(f"{LOG}.2"))
        if LOG.exists():
            append(LOG, numbered(1000 * turn - 100, 1000 * turn))
            rename()
        write(LOG, numbered(1000 * turn, 1000 * turn + 900))
        train("data.train=in", config=tally)
    assert times_trained() == [1] * 3900


def test_a_compressed_copy_beside_a_log_is_not_trained(tally):
    write(LOG, numbered(0, 1000))
    train("data.train=in", config=tally)
    compress(LOG, keep=True)
    assert "is a copy of" in train("data.train=in", config=tally).stderr
    append(LOG, numbered(1000, 1100))
    train("data.train=in", config=tally)
    LOG.unlink()
    train("data.train=in", config=tally)
    assert times_trained() == [1] * 1100


def test_a_copy_of_a_log_that_had_grown_stays_trained_when_it_is_compressed(tally):
    write(LOG, numbered(0, 1000))
    train("data.train=in", config=tally)
    append(LOG, numbered(1000, 1500))
    shutil.copy2(LOG, ROTATED)
    train("data.train=in", config=tally)
    compress(ROTATED)
    train("data.train=in", config=tally)
    assert times_trained() == [1] * 1500


def test_a_log_that_is_first_seen_rotated_may_be_renumbered_and_compressed(tally):
    write(ROTATED, numbered(0, 100))
    train("data.train=in", config=tally)
    compress(ROTATED.rename(f"{LOG}.2"))
    write(ROTATED, numbered(100, 200))
    train("data.train=in", config=tally)
    assert times_trained() == [1] * 200


def test_a_log_may_be_rotated_during_the_first_shuffle_window(tally):
    write(LOG, numbered(0, 1000))
    train("data.train=in", "train.shuffle=true", "train.max_steps=5", config=tally)
    rename_and_compress()
    write(LOG, numbered(1000, 2000))
    train("data.train=in", "train.shuffle=true", config=tally)
    assert times_trained() == [1] * 2000


def test_links_are_one_file(tally):
    write("in/day1/a.csv", numbered(0, 100))
    os.symlink("day1", "in/latest")
    os.link("in/day1/a.csv", "in/hard.csv")
    train("data.train=in", config=tally)
    write("in/day2/a.csv", numbered(100, 200))
    os.remove("in/latest")
    os.symlink("day2", "in/latest")
    train("data.train=in", config=tally)
    assert times_trained() == [1] * 200


def test_other_files_with_equal_bytes_are_separate_inputs(tally):
    write("in/day1.csv", numbered(0, 100))
    train("data.train=in", config=tally)
    shutil.copy2("in/day1.csv", "in/day2.csv")
    train("data.train=in", config=tally)
    time.sleep(0.02)
    os.remove("in/day1.csv")
    write("in/day10.csv", numbered(0, 100))  # which may get the inode number of day1.csv
    train("data.train=in", config=tally)
    assert times_trained() == [3] * 100


def test_a_suffix_without_the_content_is_a_new_file(tally):
    write(LOG, numbered(0, 2000))
    train("data.train=in", config=tally)
    LOG.unlink()
    write(f"{LOG}.gz", gzip.compress((numbered(0, 1999) + numbered(5000, 5001)).encode()))
    train("data.train=in", config=tally)
    assert summary()["examples"] == 4000


def following(tally, name, *settings):
    return Running(*live_job(name, "data.follow=true", *settings, config=tally))


@pytest.mark.parametrize("name", ["in", "in/app.log", "in/*.log"])
def test_a_followed_log_loses_no_line_to_rotation(tally, name):
    write(LOG, "")
    append(LOG, numbered(0, 1000), age=60)
    with following(tally, name) as running:
        await_examples(running, 1000)
        append(LOG, numbered(1000, 1200))
        rename_and_compress()
        append(LOG, numbered(1200, 2000))
        await_examples(running, 2000)
        LOG.rename("elsewhere")
        append(LOG, numbered(2000, 3000), age=60)
        await_examples(running, 3000)
        running.stop()
    assert times_trained() == [1] * 3000


@pytest.mark.parametrize("name", ["in/app.log", "in/*.log"])
def test_logs_that_were_rotated_unread_are_trained_and_older_ones_are_not(tally, name):
    append(write(f"{LOG}.7", ""), numbered(5000, 5100), age=3600)
    write(LOG, "")
    time.sleep(0.05)
    with following(tally, name) as running:
        running.says("training")
        append(LOG, numbered(0, 100))
        LOG.rename(f"{LOG}.2")
        write(LOG, "")
        append(write(ROTATED, ""), numbered(100, 200))
        append(write(f"{LOG}.bak", ""), numbered(6000, 6100), age=3)
        await_examples(running, 200)
        running.stop()
    assert times_trained() == [1] * 200


def test_a_partly_trained_log_that_is_being_written_does_not_stop_a_restart(tally):
    append(write(LOG, ""), numbered(0, 1000), age=60)
    train("data.train=in", "data.follow=true", "train.max_steps=5", config=tally)
    append(LOG, numbered(1000, 1100))
    with following(tally, "in") as running:
        await_examples(running, 1100)
        running.stop()
    assert times_trained() == [1] * 1100


def test_an_earlier_marker_does_not_vouch_for_a_half_compressed_file(tally):
    day = write("in/day.csv", numbered(0, 5000))
    write("in/_SUCCESS", "")
    packed = gzip.compress(day.read_bytes())
    with following(tally, "in", "data.done_marker=_SUCCESS") as running:
        await_examples(running, 5000)
        write("in/day.csv.gz", packed[:1000])
        time.sleep(0.7)
        write("in/day.csv.gz", packed)
        day.unlink()
        running.says("taking .*day.csv.gz")
        running.stop()
    assert times_trained() == [1] * 5000


def test_a_half_written_line_waits_for_its_end_through_a_restart(tally):
    write(LOG, "")
    append(LOG, numbered(0, 100) + "1,10", age=3)
    with following(tally, "in", "data.line_wait=1h") as running:
        await_examples(running, 100)
        time.sleep(0.6)
        running.stop()
    assert summary()["examples"] == 100
    with following(tally, "in", "data.line_wait=1h") as running:
        append(LOG, "0\n" + numbered(101, 200) + "1,200", age=3)
        await_examples(running, 200)
        rename()
        await_examples(running, 201)
        running.stop()
    assert times_trained() == [1] * 201


def test_a_last_line_is_read_after_the_wait_and_loses_no_later_line(tally):
    write(LOG, numbered(0, 100) + "1,100")
    with following(tally, "in", "data.line_wait=3s") as running:
        await_examples(running, 101)
        append(LOG, "0\n" + numbered(101, 200), age=60)
        await_examples(running, 200)
        running.says("app.log:101: the line was read before it was complete")
        running.stop()
    assert times_trained() == [1] * 200


def remembered():
    state = Path(f"out/checkpoints/step_{checkpoints()[-1]}/state.json")
    return len(json.loads(state.read_text())["position"]["inputs"])


def write_wave(wave):
    """Replaces the folder's files by 100 new ones."""
    old = list(Path("in").glob("*"))
    for number in range(100 * wave, 100 * wave + 100):
        append(write(f"new/{number}.csv", ""), numbered(number, number + 1), age=60)
        os.rename(f"new/{number}.csv", f"in/{number}.csv")
    for path in old:
        path.unlink()


@pytest.mark.tsan
def test_a_followed_job_forgets_deleted_files(tally):
    os.mkdir("in")
    with following(tally, "in") as running:
        for wave in range(6):
            write_wave(wave)
            await_examples(running, 100 * wave + 100)
        time.sleep(1)
        running.stop()
    assert times_trained() == [1] * 600 and remembered() <= 300


def test_restarts_forget_deleted_files(tally):
    os.mkdir("in")
    for wave in range(4):
        write_wave(wave)
        train("data.train=in", config=tally)
    assert times_trained() == [1] * 400 and remembered() <= 170


def test_a_folder_that_is_away_for_a_while_is_not_trained_again(tally):
    os.mkdir("in")
    write_wave(0)
    with following(tally, "in") as running:
        await_examples(running, 100)
        os.rename("in", "away")
        time.sleep(1.5)
        append(write("away/last.csv", ""), numbered(100, 101), age=60)
        os.rename("away", "in")
        await_metrics(running, lambda seen: seen["pipeline_examples_total"] > 100)
        running.stop()
    assert times_trained() == [1] * 101
