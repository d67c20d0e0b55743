"""report.html is complete, agrees with the summary, and is safe to open."""

import json
import random
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from program import ROOT, Running, clicks, job, run, summary, train, write

HOSTILE = "<script>alert(1)</script>&'"


class Page(HTMLParser):
    def __init__(self, output="out"):
        super().__init__()
        self.tags, self.charts, self.rows = set(), {}, {}
        self.source = Path(output, "report.html").read_text()
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert not {"src", "href"} & set(attributes)
        self.tags.add(tag)
        self.tag = tag
        if tag == "svg":
            self.lines = self.charts.setdefault(attributes["aria-label"], [])
        elif tag == "polyline":
            self.lines.append(
                [tuple(map(float, p.split(","))) for p in attributes["points"].split()]
            )
        elif tag == "tr":
            self.row = None

    def handle_data(self, text):
        if self.tag == "th" and self.row is None:
            self.row = self.rows.setdefault(text, [])
        elif self.tag == "td" and text.strip():
            self.row.append(text.strip())


def test_a_click_jobs_report_has_its_charts_and_escapes_the_data():
    rows = [line.split("\t") for line in clicks(4000).splitlines()]
    for number, row in enumerate(rows):
        row[14] = HOSTILE if number % 4 else ""
    write("log.tsv", "".join("\t".join(row) + "\n" for row in rows))
    train(
        "data.train=log.tsv", "data.dev=log.tsv", "train.eval_every=25", "eval.by=C1", output="<b>"
    )
    page = Page("<b>")
    assert "script" not in page.tags and HOSTILE in page.rows and "<b></h1>" not in page.source
    assert set(page.charts) == {
        "Loss",
        "AUC",
        "Rows a second",
        "Calibration on training",
        "Calibration on dev",
    }
    assert len(page.charts["Loss"][1]) == 5 and len(page.charts["Calibration on dev"][0]) == 10
    assert float(page.rows["dev"][1]) == pytest.approx(summary("<b>")["dev"]["auc"], abs=1e-4)
    assert page.rows["C1"][:3] == ["25", "0.75", "1"]
    assert "Finished" in page.source and "refresh" not in page.source
    assert sum(map(int, re.findall(r" (\d+)%</b>", page.source))) == pytest.approx(100, abs=3)


@pytest.mark.parametrize(("task", "chart"), [("classify", "F1"), ("mrc", "F1"), ("wmt", "BLEU")])
def test_a_text_jobs_report_has_the_charts_of_its_task(task, chart):
    small = ["data.train=synth:40", "data.dev=synth:4", "data.test=", "train.max_steps=2"]
    run("-c", ROOT / f"conf/{task}.conf", "job.output=out", "job.device=cpu", *small)
    assert set(Page().charts) == {"Loss", "Accuracy", "Tokens a second", chart}
    assert "synthetic" in Page().source


def test_the_report_exists_during_training_and_names_a_slow_input():
    with Running(*job("data.train=-"), stdin=subprocess.PIPE) as running:
        running.process.stdin.write(clicks(100).encode())
        running.process.stdin.flush()
        running.until(Path("out/report.html").exists)
        assert "http-equiv=refresh" in Page().source
        with pytest.raises(subprocess.TimeoutExpired):
            running.process.wait(1)
        running.process.stdin.close()
        running.ends(0)
    assert "The input does not keep up" in Page().source


@pytest.mark.no_asan
def test_curves_span_restarts_and_stay_small():
    settings = ["data.train=synth:200000,ids=99", "train.log_every=1", "model.type=linear"]
    train(*settings, "train.max_steps=3000")
    train(*settings, "train.max_steps=3001")
    (line,) = Page().charts["Loss"]
    assert 40 < len(line) <= 160 and line == sorted(line) and line[0][0] < 55
    assert len(Page().source) < 30000


def test_a_distributed_job_reports_its_communication_time():
    train("data.train=synth:3000,ids=99", "--trainers", 2)
    assert summary()["time"]["communicating"] > 0
    assert re.search(r"communicating [1-9]", Page().source)


def table(name, rows, seed, lift=0.0):
    """`click` depends on `hour`, `buy` and `seconds` on `kind`, and nothing on `user`."""
    dice = random.Random(seed)
    lines = ["click,buy,seconds,hour,kind,user"]
    for _ in range(rows):
        hour, kind = dice.randrange(24), dice.randrange(3)
        click, buy = dice.random() < 0.1 + hour / 50 + lift, dice.random() < 0.2 + kind / 4
        lines.append(
            f"{click:d},{buy:d},{kind + dice.random()},{hour},{kind},{dice.randrange(rows)}"
        )
    write(name, "\n".join(lines) + "\n")


def train_on_table(*settings, labels="click = label"):
    fields = f"[fields]\n{labels}\nhour = category\nkind = category\nuser = category\n"
    write("table.conf", "[job]\noutput = out\ndevice = cpu\n[data]\ntrain = train.csv\n" + fields)
    return run("-c", "table.conf", "train.batch_size=64", *settings).stderr


@pytest.mark.parametrize("lift", [0, 0.1])
def test_each_calibration_chart_names_its_data_and_shows_its_own_error(lift):
    table("train.csv", 20000, 1)
    table("test.csv", 5000, 2, lift)
    train_on_table("data.test=test.csv", "model.type=linear")
    page, ratio = Page(), summary()["test"]["calibration"]
    assert f"predicted/actual {ratio:.3f}" in page.source and "deciles" not in summary()["test"]
    assert (f"test are {100 * (1 - ratio):.0f}% too low" in page.source) == (lift > 0)
    assert "overfits" not in page.source and "eval.importance = true" in page.source

    scores = [float(line) for line in run("predict", "out/model", "test.csv").stdout.split()]
    labels = [int(line[0]) for line in Path("test.csv").read_text().splitlines()[1:]]
    rows = sorted(zip(scores, labels, strict=True))
    deciles = json.loads(Path("out/metrics.jsonl").read_text().splitlines()[-1])["deciles"]
    assert len(deciles) == 10 == len(page.charts["Calibration on test"][0])
    for decile in deciles:
        part, rows = rows[: int(decile["weight"])], rows[int(decile["weight"]) :]
        assert len(part) == pytest.approx(500, abs=100)
        assert decile["predicted"] == pytest.approx(sum(s for s, _ in part) / len(part), abs=1e-5)
        assert decile["actual"] == pytest.approx(sum(y for _, y in part) / len(part), abs=1e-5)
    assert not rows


@pytest.mark.parametrize(
    "held_out", [["data.test=test.csv"], ["data.dev=test.csv", "train.eval_every=32"]]
)
def test_an_overfit_run_is_told_so_and_sees_no_unseen_ids_in_its_last_epoch(held_out):
    table("train.csv", 2048, 1)
    table("test.csv", 2000, 2)
    train_on_table("train.epochs=6", "train.learning_rate=0.02", *held_out)
    page = Page()
    assert "overfits" in page.source and "train.patience" in page.source
    assert "cores would help" not in page.source
    assert page.rows["hour"][3] == page.rows["user"][3] == "0"


def test_the_unseen_share_is_that_of_the_recent_rows():
    table("train.csv", 30000, 1)
    train_on_table("model.type=linear")
    users = [line.split(",")[-1] for line in Path("train.csv").read_text().splitlines()[1:]]
    assert float(Page().rows["user"][3]) == pytest.approx(100 * len(set(users)) / 30000, abs=6)
    assert float(Page().rows["hour"][3]) < 0.4


def test_the_report_ranks_the_fields_by_importance():
    table("train.csv", 5000, 1)
    table("test.csv", 2000, 2)
    train_on_table("data.test=test.csv", "eval.importance=true")
    ranked = re.findall(r"<tr><th>(\w+)<td>([^<]+)<td><div", Page().source)
    expected = summary()["test"]["importance"]
    assert [name for name, _ in ranked] == [entry["field"] for entry in expected]
    assert ranked[0][0] == "hour"
    assert float(ranked[0][1]) == pytest.approx(expected[0]["added_loss"], rel=1e-3)


def test_the_log_has_the_step_and_every_label():
    table("train.csv", 1280, 1)
    settings = ["data.dev=train.csv", "train.eval_every=10", "train.log_every=10"]
    log = train_on_table(*settings, labels="click = label\nbuy = label\nseconds = target")
    for name, metric in [("click", "auc"), ("buy", "auc"), ("seconds", "rmse")]:
        value = summary()["dev"]["labels"][name][metric]
        assert re.search(f"dev: .*{metric} .* for {name} on 1280 examples at step 10\n", log)
        assert re.search(
            f"dev: .*{metric} {value:.4f} .* for {name} on 1280 examples at step 20\n", log
        )
    for name, metric in [("buy", "auc"), ("seconds", "rmse")]:
        value = summary()["train"]["labels"][name][metric]
        assert re.search(f"the model is in .*(\n.*)+{metric} {value:.4f} .* for {name}\n", log)
