"""data.where and data.explode train each element once, from every kind of input."""

import gzip
import json
import os
import time

import join_logs
import pytest
from counting_model import times_trained
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import Running, job, run, summary, train, weights, write
from streams import await_examples, live_job

SELECTION = ["data.explode=serial", "data.where=kind == view", "train.batch_size=4"]
ELEMENTS = 7


def serials(record):
    return list(range(ELEMENTS * record, ELEMENTS * (record + 1)))


def kind_of(record):
    return "view" if record % 3 else "other"


def as_json(record):
    return json.dumps({"click": 1, "serial": serials(record), "kind": kind_of(record)}) + "\n"


def as_csv(record):
    return f'1,"{serials(record)}",{kind_of(record)}\n'


def records(first, end, form=as_json):
    header = "click,serial,kind\n" if form is as_csv else ""
    return header + "".join(map(form, range(first, end)))


def assert_trained_once(count):
    dropped = len(range(0, count, 3))
    assert times_trained() == [1] * (ELEMENTS * (count - dropped))
    assert summary()["filtered_records"] == dropped


@pytest.mark.kills
@pytest.mark.parametrize("form", [as_json, as_csv])
@pytest.mark.parametrize("source", ["gzip", "command", "folder"])
def test_files_resume_in_the_middle_of_a_record(tally, source, form):
    settings = ["data.train=in", *SELECTION]
    for first in range(0, 3000, 30 if source == "folder" else 3000):
        text = records(first, first + (30 if source == "folder" else 3000), form).encode()
        write(f"in/{first:04}", text if source == "folder" else gzip.compress(text))
    settings += {"command": ["data.pipe_command=gzip -dcf"], "folder": ["data.interleave=3"]}.get(
        source, []
    )
    kill_repeatedly(job(*settings, config=tally), 4)
    train(*settings, config=tally)
    assert_trained_once(3000)


@pytest.mark.parametrize("form", [as_json, as_csv])
def test_a_job_that_stopped_at_a_step_goes_on_from_a_pipe(tally, form):
    for steps in (1, 3, 4, 1000):
        arguments = ["data.train=-", f"train.max_steps={steps}", *SELECTION]
        train(*arguments, config=tally, stdin=records(0, 30, form))
    assert_trained_once(30)


@pytest.mark.mock_kafka
@pytest.mark.parametrize("form", [as_json, as_csv])
def test_a_topic_resumes_in_the_middle_of_a_message(cluster, tally, form):
    cluster.ask("topic t 2")
    for first in range(0, 30, 3):
        cluster.send("t", first % 2, records(first, first + 3, form))
    for steps in (1, 2, 6, 1000):
        arguments = [
            f"data.train={cluster.address('t')}",
            "kafka.stop=end",
            f"train.max_steps={steps}",
        ]
        train(*arguments, *SELECTION, config=tally)
    assert_trained_once(30)


@pytest.mark.mock_kafka
@pytest.mark.parametrize("kept", [0, 1])
def test_offsets_advance_while_every_message_is_filtered(cluster, tally, kept):
    cluster.ask("topic t 1")
    cluster.send("t", 0, as_json(kept))
    settings = [*SELECTION, "train.save_every=0.1s"]
    with Running(*live_job(cluster.address("t"), *settings, config=tally)) as running:
        await_examples(running, 4 * kept)
        for _ in range(5):
            cluster.send("t", 0, as_json(0))
        running.until(lambda: cluster.ask("committed t 0 pipeline-out", expect=None) == "6", 0.05)
        running.stop()


def test_a_followed_folder_resumes_in_the_middle_of_a_record(tally):
    settings = ["data.follow=true", *SELECTION]
    for first in (0, 30):
        os.utime(write(f"in/{first}", records(first, first + 30)), (time.time() - 600,) * 2)
    train("data.train=in", "train.max_steps=3", *settings, config=tally)
    with Running(*live_job("in", *settings, config=tally)) as running:
        await_examples(running, 40 * ELEMENTS)
        running.stop()
    assert_trained_once(60)


@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_a_held_out_share_is_the_same_after_restarts(tally, shuffle):
    settings = [f"data.train={write('in', records(0, 300))}", "data.dev_share=0.2", *SELECTION]
    settings += [f"train.shuffle={shuffle}"]
    train(*settings, config=tally, output="whole")
    for steps in (1, 3, 50, 1000):
        train(*settings, f"train.max_steps={steps}", config=tally)
    assert weights() == weights("whole") and set(times_trained()) == {1}
    assert summary()["examples"] + summary()["dev"]["examples"] == 200 * ELEMENTS


@pytest.mark.distributed
@needs_mpi
def test_ranks_with_splits_resume_in_the_middle_of_a_record(tally):
    settings = [f"data.train={write('in', records(0, 300))}", "data.shard=splits", *SELECTION]
    for steps in (3, 1000):
        mpirun(2, job(*settings, "data.split_size=4K", f"train.max_steps={steps}", config=tally))
    assert_trained_once(300)


def test_a_join_labels_each_element_through_restarts():
    def shown(record):
        items = [{"serial": n, "request": f"r{n}"} for n in serials(record)]
        return {"items": items, "kind": kind_of(record), "at": join_logs.NOON + 10_000 * record}

    count = 30 * ELEMENTS
    write("shown", "".join(json.dumps(shown(record)) + "\n" for record in range(30)))
    clicks = (
        {"items": {"request": f"r{n}"}, "at": join_logs.NOON + 10_000 * (n // ELEMENTS) + 1}
        for n in range(0, count, 2)
    )
    write("clicks", "".join(json.dumps(click) + "\n" for click in clicks))
    fields = join_logs.CONFIG.replace("serial", "items.serial").replace("request", "items.request")
    settings = ["data.train=shown", "data.clicks=clicks", "data.explode=items", *SELECTION[1:]]
    for steps in (1, 4, 1000):
        train(*settings, f"train.max_steps={steps}", config=write("join.conf", fields))
    asked = json.dumps({"items": [{"serial": n} for n in range(count)]})
    scores = map(float, run("predict", "out", stdin=asked).stdout.split())
    expected = [(1 - 2 * (n % 2)) * (kind_of(n // ELEMENTS) == "view") for n in range(count)]
    assert [(score > 0.5) - (score < 0.5) for score in scores] == expected
