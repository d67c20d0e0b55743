"""report.html is complete, agrees with the summary, and is safe to open."""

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
    assert set(page.charts) == {"Loss", "AUC", "Rows a second", "Calibration"}
    assert len(page.charts["Loss"][1]) == 5 and len(page.charts["Calibration"][0]) == 10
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
