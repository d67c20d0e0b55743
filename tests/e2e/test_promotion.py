"""job.champion makes a challenger the model that is saved as model/ and published."""

import ctypes
import json
import threading
from contextlib import contextmanager
from pathlib import Path

import join_logs
import pytest
from cases import slow_cases
from challenger_jobs import as_challengers, bits, folder_of, results, state_of
from program import BUILD, ROOT, Running, clicks, job, run, summary, train, wait_for, weights, write
from web import fetch, serving

DATA = "data.train=synth:960,ids=200"
OWN = ["model.type=dcn2", "model.embedding_dim=6", "model.cross=C1*C2", "model.dropout=0.1"]
NEXT = as_challengers({"next": OWN})
PROMOTED = [*NEXT, "job.champion=next"]


@pytest.mark.distributed
@pytest.mark.parametrize(
    "shared", slow_cases({"one": ([],), "two": (["dist.trainers=2"],)}, ["one"])
)
def test_a_promotion_happens_once_and_can_be_undone(shared):
    def until(step, *settings, output="out"):
        return train(DATA, f"train.max_steps={step}", *shared, *settings, output=output).stderr

    until(5, *NEXT)
    challenger = bits("next")[0]
    assert "next is promoted" in until(5, *PROMOTED)
    assert weights() == challenger and state_of()["champion"] == "next"
    for step in (10, 15):
        assert "promoted" not in until(step, *PROMOTED)
    until(15, *OWN, output="alone")
    assert weights() == weights("alone")
    assert (summary()["champion"], results("base")["compared_examples"]) == ("next", 320)

    assert "base is promoted" in until(20, *NEXT)
    until(20, output="never")
    assert weights() == weights("never")


def test_a_late_challenger_is_promoted_and_its_settings_become_the_jobs():
    days = [f"data.train={write(f'day{i}', clicks(160, '--seed', i))}" for i in range(4)]
    train(*days[:1])
    log = train(*days[:2], *PROMOTED, status=2).stderr
    assert "has no challenger next to take the place of base" in log
    train(*days[:2], *NEXT)
    train(*days[:3], *PROMOTED, "challenger.base.enabled=false")
    assert not folder_of("base").exists()
    assert "goes on from that champion's weights" in train(*days, *OWN).stderr
    train(*days[1:], *OWN, output="alone")
    assert bits() == bits(output="alone")
    assert (summary()["steps"], summary()["examples"]) == (20, 640)


def test_a_promotion_keeps_the_impressions_that_wait_in_the_join():
    logs = join_logs.files(*join_logs.random_log(320)[:2])
    config = write("join.conf", join_logs.CONFIG)
    twin = "challenger.twin.enabled=true"
    train(*logs, twin, "train.max_steps=4", config=config)
    train(*logs, twin, "job.champion=twin", config=config)
    train(*logs, config=config, output="alone")
    assert weights() == weights("alone") and summary()["join"] == summary("alone")["join"]


@contextmanager
def from_server(rows):
    with serving() as server:

        def score():
            reply = fetch(server.url, "/score", rows)
            assert reply.status == 200, reply.text
            return [float(line) for line in reply.text.split()]

        yield score


@contextmanager
def from_library(rows):
    if BUILD != ROOT / "build":
        pytest.skip("Python cannot load a sanitized library")
    library = ctypes.CDLL(str(BUILD / "libpipeline.so.1"))
    library.pipeline_model_open.restype = library.pipeline_scorer_open.restype = ctypes.c_void_p
    library.pipeline_score.restype = ctypes.c_ssize_t
    model = ctypes.c_void_p(library.pipeline_model_open(b"out"))
    scorer = ctypes.c_void_p(library.pipeline_scorer_open(model))

    def score():
        found, text = ctypes.POINTER(ctypes.c_float)(), rows.encode()
        assert library.pipeline_model_refresh(model) == 0
        size = ctypes.c_size_t(len(text))
        count = library.pipeline_score(scorer, text, size, ctypes.byref(found), None)
        assert count > 0
        return found[:count]

    yield score
    library.pipeline_scorer_close(scorer)
    library.pipeline_model_close(model)


@contextmanager
def continuous(score):
    """Calls `score` again and again. Gives the list of its answers, and of any failure."""
    answers, is_done = [], threading.Event()

    def ask():
        try:
            while not is_done.wait(0.002):
                answers.append(score())
        except (AssertionError, OSError) as failure:
            answers.append(failure)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield answers
    finally:
        is_done.set()
        thread.join()


@pytest.mark.parametrize(
    ("follower", "publishing"),
    [(from_server, "10ms"), (from_server, ""), (from_library, "10ms")],
    ids=["serve", "serve without deltas", "libpipeline"],
)
def test_scorers_switch_to_another_type_without_a_failed_request(follower, publishing):
    def scores_of(model):
        return pytest.approx(
            [float(line) for line in run("predict", model, stdin=rows).stdout.split()]
        )

    def has_answered(expected):
        assert not answers or isinstance(answers[-1], list), answers[-1]
        return answers[-1:] == [expected]

    rows = clicks(5, "--seed", 9)
    write("inbox/0", clicks(320))
    shared = ["data.train=inbox", f"publish.every={publishing}"]
    train(*shared, *NEXT)
    before, after = scores_of(folder_of()), scores_of(folder_of("next"))
    with follower(rows) as score, continuous(score) as answers:
        wait_for(lambda: has_answered(before))
        with Running(*job(*shared, "data.follow=true", *PROMOTED)) as trainer:
            trainer.until(lambda: has_answered(after))
            so_far = list(answers)
            write("inbox/.1", clicks(320, "--seed", 2)).rename("inbox/1")
            trainer.until(lambda: state_of()["champion"] == "next")
        train(*shared, *PROMOTED)
        newest = scores_of("out/model")
        wait_for(lambda: has_answered(newest))

    switch = so_far.index(after)
    assert so_far == [before] * switch + [after] * (len(so_far) - switch)
    assert all(isinstance(answer, list) for answer in answers) and answers[-1] != after
    assert ["type", "dcn2"] in json.loads(Path("out/model/model.json").read_text())["model"]
