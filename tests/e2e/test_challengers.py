"""A challenger trains on the champion's batches as it would alone, and is compared with it."""

import json
import os
import re
import shutil
from pathlib import Path

import feature_logs
import pytest
from cases import slow_cases
from challenger_jobs import as_challengers, bits, folder_of, results, state_of
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import CTR, Running, checkpoints, clicks, job, run, summary, train, write
from texts import events, lines_of, text_job
from web import metrics_of, url_in

DATA = "data.train=synth:640,ids=200"
MODELS = {
    "wider": ["model.hidden=20,7", "model.embedding_dim=6", "model.dropout=0.2", "job.seed=7"],
    "crossed": ["model.type=linear", "model.cross=C1*C2", "train.optimizer=ftrl"],
    "limited": ["table.admit_after=2", "table.evict_after=5", "train.learning_rate=0.01"],
    "binned": ["model.type=dcn2", "model.quantiles=8", "train.warmup=4"],
}
TWO = {name: MODELS[name] for name in ("wider", "limited")}
DIVERGING = {"wild": ["train.optimizer=sgd", "train.learning_rate=1000"]}


def assert_each_is_as_alone(models, arguments, start=run):
    """`arguments` takes settings and an output folder, and the job in out/ has finished."""
    for name, settings in [(None, []), *models.items()]:
        start(*arguments(*settings, output="alone"), "--fresh")
        assert bits(name) == bits(output="alone"), name
        if name:
            alone, found = summary("alone"), results(name)
            assert found["loss"] == alone["train"]["loss"]
            assert found.get("ids") == alone.get("ids", 0)
            assert found.get("test") == alone.get("test")


def compare_with_alone(models, *shared, arguments=job, start=run, **options):
    def with_shared(*settings, output="out"):
        return arguments(*shared, *settings, output=output, **options)

    start(*with_shared(*as_challengers(models)))
    assert_each_is_as_alone(models, with_shared, start)


@pytest.mark.tsan
def test_each_model_gets_the_bits_that_it_would_get_alone():
    compare_with_alone(MODELS, DATA, "train.save_every=7", "data.test=synth:64,seed=3,ids=200")
    assert bits("wider") != bits("limited") != bits()


def test_a_pipe_is_read_once_for_all_models():
    train("data.train=-", *as_challengers(TWO), stdin=clicks(640))
    assert results("wider")["compared_examples"] == summary()["examples"] == 640


def test_an_identical_one_shows_no_difference_and_a_crippled_one_is_worse():
    sections = "[challenger Same]\n[challenger crippled]\ntrain.learning_rate = 1e-6\n"
    config = write("job.conf", CTR.read_text() + sections)
    log = train("data.train=synth:6400,ids=200", "challenger.window=2048", config=config).stderr

    same, crippled = results("Same"), results("crippled")
    assert (same["loss"], same["auc"]) == (summary()["train"]["loss"], summary()["train"]["auc"])
    for span in (same, same["recent"]):
        assert (span["difference"], span["interval"], span["verdict"]) == (0, [0, 0], "undecided")
    for span in (crippled, crippled["recent"]):
        assert 0 < span["interval"][0] < span["difference"] < span["interval"][1]
        assert span["verdict"] == "worse"
    assert crippled["difference"] == pytest.approx(crippled["loss"] - same["loss"], abs=1e-8)
    assert crippled["recent"]["compared_examples"] == 2048

    assert re.search(r"challenger crippled: loss .* difference \+0\.\d+ \[.*\] worse \(recent", log)
    last = events("challenger")[-1]
    assert (last["name"], last["interval"]) == ("crippled", crippled["interval"])
    assert re.search(r"<th>crippled<td>6400.*<td>worse", Path("out/report.html").read_text())


def test_with_patience_it_is_evaluated_at_the_champions_best_step():
    early = [DATA, "data.dev=synth:320,seed=4,ids=200", "train.epochs=20", "train.patience=1"]
    early += ["train.learning_rate=0.05", "challenger.same.enabled=true"]
    best = int(re.search(r"the model is that of step (\d+)", train(*early).stderr)[1])
    dev = summary()["dev"]
    assert best < summary()["steps"] and results("same")["dev"] == dev
    train(*early, "--from", f"step_{best}", "job.champion=same")
    assert summary()["dev"] == dev


def test_the_metrics_page_has_each_challengers_difference():
    write("inbox/rows", clicks(640))
    live = ["data.train=inbox", "data.follow=true", "job.metrics_listen=127.0.0.1:0"]
    with Running(*job(*live, *as_challengers(TWO | DIVERGING))) as trainer:
        url = url_in(trainer)
        trainer.until(lambda: metrics_of(url).get("pipeline_examples_total") == 640, pause=0.05)
        page = metrics_of(url)
        trainer.stop()
    names = ["difference_low", "difference", "difference_high"]
    low, mean, high = (page[f'pipeline_challenger_{name}{{challenger="wider"}}'] for name in names)
    found = results("wider")
    assert [low, high, mean] == pytest.approx([*found["interval"], found["difference"]])
    assert page['pipeline_challenger_diverged{challenger="wild"}'] == 1


def test_with_features_lookups_several_labels_and_a_target():
    rows = feature_logs.click_log(160)
    write("log", lines_of(row | {"buy": i % 2, "spent": i % 7} for i, row in enumerate(rows)))
    write("items.csv", "item,price\n" + "".join(f"i{i},{i}\n" for i in range(20)))
    more = "buy = label\nspent = target\nprice = number\n[lookups]\nitem = items.csv\n"
    config = write("job.conf", feature_logs.JOB + more + feature_logs.FEATURES)
    models = {"experts": ["model.type=mmoe"], "weighed": ["train.label_weights=1,0,2"]}
    compare_with_alone(models, "train.epochs=2", "data.test=log", config=config)

    own, champion = results("weighed")["labels"], summary()["train"]["labels"]
    for label in ("click", "buy", "spent"):
        expected = own[label]["loss"] - champion[label]["loss"]
        assert own[label]["difference"] == pytest.approx(expected, abs=1e-7)
    assert (
        run("predict", folder_of("weighed"), "log").stdout == run("predict", "alone", "log").stdout
    )


def test_in_a_regression_that_ages_its_rows_by_time():
    rows = feature_logs.click_log(160)
    write("log", lines_of(row | {"click": i % 7} for i, row in enumerate(rows)))
    config = write("job.conf", feature_logs.JOB.replace("click = label", "click = target"))
    compare_with_alone({"fm": ["model.type=fm"]}, "table.evict_after=1h", config=config)
    assert results("fm")["rmse"] == summary("alone")["train"]["rmse"]


@pytest.mark.kills
@pytest.mark.parametrize(
    "kind", slow_cases(["classify", "mrc", "ernie_doc", "tag", "translate"], ["classify"])
)
def test_in_a_text_job_that_is_restarted(kind):
    def arguments(*settings, output="out"):
        return text_job(kind, "data.train=synth:24", "data.test=synth:6", *settings, output=output)

    models = {"shallow": ["model.layers=1", "model.width=8", "train.learning_rate=0.003"]}
    with Running(*arguments(*as_challengers(models), "train.save_every=1")) as first:
        first.until(checkpoints, pause=0)
    run(*arguments(*as_challengers(models)))
    assert_each_is_as_alone(models, arguments)


@pytest.mark.slow
@pytest.mark.distributed
@pytest.mark.parametrize("backend", ["zmq", "ps"])
def test_in_a_text_job_of_several_processes(backend):
    def arguments(*settings, output="out"):
        return text_job("classify", *settings, output=output)

    shared = [
        "data.train=synth:24",
        "data.test=synth:6",
        "dist.trainers=2",
        f"dist.backend={backend}",
    ]
    compare_with_alone({"shallow": ["model.layers=1"]}, *shared, arguments=arguments)


def test_a_text_challenger_needs_the_champions_tokenizer():
    arguments = text_job("classify", "data.train=synth:24", "challenger.few.model.vocabulary=40")
    assert "challenger few: its tokenizer is not" in run(*arguments, status=2).stderr


@needs_emulator
@pytest.mark.cuda
@pytest.mark.parametrize(
    "shared",
    slow_cases(
        {
            "mirrored": "table.placement=auto",
            "host": "table.placement=host",
            "fp16": "train.precision=fp16",
        },
        sample=["host"],
    ),
)
def test_on_cuda(shared):
    compare_with_alone(TWO, "data.train=synth:320,ids=200", *ON_CUDA, shared)
    expected = results("wider")["loss"] - summary()["train"]["loss"]
    assert results("wider")["difference"] == pytest.approx(expected, abs=1e-8)
    if "host" not in shared:
        assert summary()["gpu"]["waits_per_step"] == summary("alone")["gpu"]["waits_per_step"]


@pytest.mark.distributed
@pytest.mark.parametrize(
    "shared",
    [
        *slow_cases(
            {
                "rows": ([],),
                "splits": (["data.shard=splits", "data.train=first", "data.train=second"],),
                "servers": (["dist.backend=ps", "dist.servers=2"],),
            },
            quick=["rows"],
        ),
        pytest.param(ON_CUDA, id="cuda", marks=[pytest.mark.slow, needs_emulator]),
    ],
)
def test_among_several_trainers(shared):
    write("first", clicks(160))
    write("second", clicks(96, "--seed", 2))
    data = [] if "data.train=first" in shared else ["data.train=first"]
    models = {"binned": MODELS["binned"], "same": []}
    settings = [*shared, *data, "data.test=second", "dist.trainers=2"]
    train(*settings, *as_challengers(models | DIVERGING), "train.log_every=1")
    assert results("wild")["verdict"] == "diverged"
    expected = results("binned")["loss"] - summary()["train"]["loss"]
    assert results("binned")["difference"] == pytest.approx(expected, abs=1e-8)
    assert bits("same") == bits() and results("same")["difference"] == 0
    del models["same"]
    assert_each_is_as_alone(models, lambda *own, output: job(*settings, *own, output=output))


@pytest.mark.distributed
@pytest.mark.parametrize("mode", slow_cases(["half_async", "async", "geo", "downpour"], ["async"]))
def test_on_a_parameter_server_with_one_trainer(mode):
    """One trainer gives the same bits in every run, if nothing pauses it."""
    models = {"wider": MODELS["wider"]}

    def arguments(*settings, output="out"):
        return job(DATA, f"dist.mode={mode}", "dist.trainers=1", *settings, output=output)

    def in_two_runs(*settings):
        run(*settings)
        run(*(s for s in settings if s != "--fresh"), DATA, "data.train=synth:64,seed=2,ids=200")

    in_two_runs(*arguments(*as_challengers(models | DIVERGING)))
    assert_each_is_as_alone(models, arguments, in_two_runs)


@pytest.mark.slow
@pytest.mark.distributed
@pytest.mark.parametrize(
    "shared", ["mode=async", "mode=geo", "mode=downpour", "mode=async dist.global_shuffle=true"]
)
def test_among_asynchronous_trainers(shared):
    days = [f"data.train={write(f'day{i}', clicks(3200, '--seed', i))}" for i in range(2)]
    settings = [*days, "dist.trainers=2", "train.log_every=5", *f"dist.{shared}".split()]
    still = {"still": ["train.freeze=*"]}
    train(*settings, *as_challengers(DIVERGING | still), "data.test=day0")
    found = results("still")
    assert (found["compared_examples"], found["verdict"]) == (6400, "worse")
    assert found["difference"] == pytest.approx(found["loss"] - summary()["train"]["loss"])
    assert found["test"]["loss"] > summary()["test"]["loss"]
    if "downpour" not in shared:  # which bounds its weights
        assert results("wild")["verdict"] == "diverged"


@needs_mpi
@pytest.mark.slow
@pytest.mark.distributed
def test_under_mpi():
    compare_with_alone(TWO, DATA, start=lambda *arguments: mpirun(2, arguments))


@pytest.mark.kills
@pytest.mark.parametrize(
    ("kills", "shared"),
    slow_cases({"few": (3, []), "many": (14, []), "trainers": (6, ["dist.trainers=2"])}, ["few"]),
)
def test_through_kills(kills, shared):
    def arguments(*settings, output="out"):
        data = [f"data.train=synth:{kills * 800},ids=200", "train.shuffle=true"]
        return job(*data, "train.shuffle_window=200", *shared, *settings, output=output)

    models = {"wider": MODELS["wider"][:3], "limited": MODELS["limited"]}
    done = kill_repeatedly(arguments(*as_challengers(models)), kills)
    assert len(done.steps) == kills
    assert kills < 10 or (done.mid_save and done.mid_window)
    assert "falling back" not in run(*arguments(*as_challengers(models))).stderr
    run(*arguments(*as_challengers(models), output="unbroken"))
    for name in [None, *models]:
        assert bits(name)[0] == bits(name, "unbroken")[0]
    if shared:  # a restart gives the first trainer all the sums, which then round differently
        assert results("wider")["interval"] == pytest.approx(
            results("wider", "unbroken")["interval"]
        )
        return
    assert summary()["challengers"] == summary("unbroken")["challengers"]
    assert_each_is_as_alone(models, arguments)


def test_a_restart_adds_changes_and_removes_one():
    def restart(days, *settings):
        return train(*(f"data.train=day{day}" for day in range(days)), *settings).stderr

    for day in range(5):
        write(f"day{day}", clicks(160, "--seed", day))
    late = ["model.quantiles=4", "model.dropout=0.1", "table.evict_after=3", "train.warmup=3"]
    restart(1)
    assert "challenger late starts at step 5" in restart(2, *as_challengers({"late": late}))
    train("data.train=day1", *late, output="alone")
    assert bits("late") == bits(output="alone")

    slower = [*late, "train.learning_rate=0.001"]
    assert "its comparison starts again" in restart(3, *as_challengers({"late": slower}))
    train("data.train=day1", "data.train=day2", *slower, output="alone")
    assert bits("late") == bits(output="alone")
    assert (results("late")["first_step"], results("late")["compared_examples"]) == (5, 160)

    log = restart(4, "challenger.late.model.type=fm")
    assert "late starts over: [model] is not as the model was trained" in log
    assert results("late")["first_step"] == 15

    assert "challenger late is removed" in restart(5)
    assert "challengers" not in summary() and not folder_of("late").exists()
    train(*(f"data.train=day{day}" for day in range(5)), output="never")
    assert bits() == bits(output="never")


def test_continue_carries_a_challenger_over_to_other_fields():
    for output, settings in [("out", as_challengers(TWO)), ("alone", TWO["wider"])]:
        train(DATA, "fields.I1..I13=ignore", "train.max_steps=10", *settings, output=output)
        train(DATA, "--continue", *settings, output=output)
    assert bits("wider") == bits(output="alone")


@pytest.mark.parametrize(
    ("settings", "shared"),
    [
        (DIVERGING["wild"], "train.log_every=1"),
        (
            ["model.type=linear", "train.optimizer=sgd", "train.learning_rate=1e12"],
            "train.save_every=2",
        ),
    ],
    ids=["loss", "weights"],
)
def test_one_that_diverges_is_stopped_and_the_rest_go_on(settings, shared):
    models = as_challengers({"wild": settings, "wider": MODELS["wider"]})
    log = train(DATA, shared, "train.max_steps=10", *models).stderr
    step = results("wild")["diverged_at"]
    assert f"challenger wild has diverged by step {step}," in log and step < 10
    assert (
        not folder_of("wild").exists() and "diverged by step" in Path("out/report.html").read_text()
    )
    assert "stays stopped" in train(DATA, "train.max_steps=15", *models).stderr
    assert "no challenger wild" in train(DATA, *models, "job.champion=wild", status=2).stderr

    train(DATA, *models, "challenger.wild.train.learning_rate=0.001")
    assert results("wild")["first_step"] == 15
    assert_each_is_as_alone(
        {"wider": MODELS["wider"]}, lambda *own, output: job(DATA, *own, output=output)
    )


def test_a_damaged_challenger_makes_the_whole_checkpoint_fall_back():
    settings = [DATA, "train.save_every=10", *as_challengers(TWO)]
    train(*settings)
    before = bits(), bits("wider"), results("wider")
    os.truncate(folder_of("wider") / "optimizer.safetensors", 100)
    log = train(*settings).stderr
    assert "challengers/wider/optimizer.safetensors is damaged" in log and "from step 10" in log
    assert (bits(), bits("wider"), results("wider")) == before

    shutil.copytree("out/checkpoints/step_10", "copy")
    train(*settings, "--from", "copy", "train.max_steps=10", output="other")
    train(*settings, output="other")
    assert bits("wider", "other") == before[1] and state_of("wider", "other")["step"] == 20


REFUSALS = {
    "train.batch_size=8": "[challenger x] cannot set train.batch_size: it would change the batches",
    "data.negatives=50%": "cannot set data.negatives: it would change the batches",
    "fields.C1=ignore": "cannot set fields.c1: it would change the batches",
    "train.save_every=3": "cannot set train.save_every: it applies to the whole job",
    "job.seed=2 train.shuffle=true": "cannot set job.seed with train.shuffle",
    "table.evict_after=1d": "cannot set table.evict_after to another span of time",
    "table.evict_after=9 features.n=count(C1)": "table.evict_after with a count, rate or history",
    "model.hiden=3": "The nearest known key is model.hidden",
    "model.hidden=wide": 'command line: model.hidden: "wide" is not',
    "model.type=bert": "challenger x: model.type = bert is not for job.task = ctr",
    "enabled=true job.champion=y": "job.champion is y, and the config has no [challenger y]",
    "enabled=true challenger.a+b.enabled=true": '"a+b" is no name for a challenger',
    "enabled=true challenger.X.enabled=true": "the names X and x differ only in case",
    "enabled=true challenger.base.model.hidden=3": "base is the name of the job's own model",
    "enabled=true " + " ".join(f"challenger.{i}.enabled=true" for i in range(8)): "at most 8",
    "enabled=true table.max_memory=1000000G": "table.max_memory is for each of the 2 models",
    "model.hidden=65536,65536,65536,65536,65536,65536": "challenger x: the model needs",
}


@pytest.mark.parametrize("settings", REFUSALS, ids=lambda settings: settings[:50])
def test_what_cannot_work_is_refused_by_name(settings):
    log = train(DATA, *f"challenger.x.{settings}".split(), status=2).stderr
    assert REFUSALS[settings] in log
    assert not checkpoints()


def test_a_setting_without_effect_is_reported_with_its_section():
    own = {"flat": ["model.type=linear", "model.cross_layers=3"]}
    log = train("data.train=synth:32", *as_challengers(own)).stderr
    assert re.findall("warning: (.*) has no effect", log) == [
        "in [challenger flat], model.cross_layers"
    ]
    log = train("data.train=synth:32", "challenger.window=64").stderr
    assert "the keys of [challenger] have no effect without" in log


def test_the_command_line_overrides_a_section():
    sections = "[challenger a]\nmodel.hidden = 3\nmodel.embedding_dim = 2\n[challenger b]\n"
    config = write("job.conf", CTR.read_text() + sections)
    train(DATA, "challenger.a.model.hidden=9", "challenger.b.enabled=false", config=config)
    shape = dict(json.loads((folder_of("a") / "model.json").read_text())["model"])
    assert (shape["hidden"], shape["embedding_dim"]) == ("9", "2")
    assert list(summary()["challengers"]) == ["a"]
