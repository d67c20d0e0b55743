"""Calls share the process with Python: its threads, signals, locale and memory."""

import gc
import os
import re
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pipeline_ml
import pyarrow as pa
import pytest
from program import BUILD, CTR, ROOT, checkpoints, clicks, job, train, wait_for, write
from python_jobs import click_table, fit, python, trained
from texts import train_text

ENDLESS = "synth:1000000000000"
unsanitized = pytest.mark.skipif(BUILD != ROOT / "build", reason="sanitizers own the memory")


def interrupt_when(condition):
    """The condition is polled by a Python thread, which runs only if the call releases the GIL."""

    def interrupt():
        wait_for(condition)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()


def thread_names():
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        try:
            names.append(path.read_text().strip())
        except OSError:
            continue
    return names


def handled_signals():
    return re.findall(r"Sig(?:Blk|Ign|Cgt).*", Path("/proc/thread-self/status").read_text())


def test_ctrl_c_saves_a_checkpoint_from_which_the_job_resumes_exactly():
    table, lines = click_table(640), []
    settings = "train.epochs=100000", "train.log_every=7"
    threading.Thread().start()  # the C library installs a handler with its first thread
    before = handled_signals()

    def log(line):
        assert handled_signals() == before
        lines.append(line)

    interrupt_when(lambda: any(line.startswith("step") for line in lines))
    with pytest.raises(KeyboardInterrupt):
        fit(table, *settings, log=log)
    (step,) = checkpoints("frames")
    assert f"stopped at step {step}, which is saved" in lines[-1]
    for output in "frames", "whole":
        fit(table, *settings, f"train.max_steps={step + 30}", output=output, log=None)
    assert trained("frames") == trained("whole") and handled_signals() == before


def test_an_exception_from_the_log_function_stops_the_job():
    def log(line):
        if line.startswith("step"):
            raise LookupError("enough")

    with pytest.raises(LookupError, match="enough"):
        fit(ENDLESS, "train.log_every=1", log=log)
    assert checkpoints("frames")
    assert fit(click_table(64), fresh=True)["steps"] == 2


def test_ctrl_c_stops_a_job_that_waits_for_its_input():
    interrupt_when(Path("started").exists)
    with pytest.raises(KeyboardInterrupt):
        fit("pipe:touch started; sleep 1000")


def test_ctrl_c_stops_predict_and_the_model_still_scores():
    train(f"data.train={write('log.tsv', clicks(640))}")
    model, table = pipeline_ml.load("out"), click_table(640)
    before = model.predict(table)
    interrupt_when(lambda: "source" in thread_names())
    with pytest.raises(KeyboardInterrupt):
        model.predict([table, ENDLESS])
    assert np.array_equal(model.predict(table), before)


def test_ctrl_c_stops_predict_within_a_batch_of_texts():
    """Each of these rows has some 30,000 windows, so a batch would outlast the test."""
    train_text("mrc")
    python(
        """
        import os, signal, threading, pipeline_ml, pyarrow
        model = pipeline_ml.load("out", {"data.doc_stride": 1})
        rows = pyarrow.table({"question": ["who"] * 64, "context": ["a b " * 15000] * 64})
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            model.predict(rows)
        except KeyboardInterrupt:
            assert model.predict(pyarrow.table({"question": ["who"], "context": ["a"]}))
        else:
            raise AssertionError("it was not interrupted")
        """
    )


def test_a_second_ctrl_c_returns_while_the_job_is_stuck():
    table = click_table(64)
    is_stuck, may_go_on, interrupts = threading.Event(), threading.Event(), []

    def batches():
        is_stuck.set()
        may_go_on.wait()
        yield from table.to_batches()

    def is_stopping():
        frame, names = sys._current_frames()[threading.main_thread().ident], []
        while frame:
            names.append(frame.f_code.co_name)
            frame = frame.f_back
        return "_wait_silently" in names and not interrupts.append(2)

    interrupt_when(is_stuck.is_set), interrupt_when(is_stopping)
    with pytest.raises(KeyboardInterrupt):
        fit(pa.RecordBatchReader.from_batches(table.schema, batches()))
    may_go_on.set()
    assert interrupts == [2] and fit(table)["examples"] == 64


def test_accept_change_takes_the_place_of_sigusr1():
    frame = click_table(30000).to_pandas()
    frame.loc[20000:, "click"] = 0
    write("later.tsv", clicks(640))
    waiting = "pipe:until test -e accepted; do sleep 0.01; done; cat later.tsv"
    settings, lines = ["guard.enabled=true", "model.type=linear", "train.log_every=1"], []

    def log(line):
        lines.append(line)
        if "call pipeline_ml.accept_change()" in line:
            pipeline_ml.accept_change()
            write("accepted", "")

    report = fit([frame, waiting], *settings, log=log)
    assert report["examples"] + report["guard"]["skipped"] == 30640 and report["guard"]["skipped"]
    assert '"accepted"' in Path("frames/metrics.jsonl").read_text()
    assert not any("send SIGUSR1" in line for line in lines)


def test_calls_leave_no_thread_descriptor_or_arrow_buffer():
    def use():
        table = click_table(64)
        fit(table, fresh=True)
        pipeline_ml.load("frames").predict(table)
        with pytest.raises(pipeline_ml.PipelineError):
            fit(table.select(["click"]), fresh=True)

    def held():
        gc.collect()
        return len(thread_names()), len(os.listdir("/proc/self/fd")), pa.total_allocated_bytes()

    use()
    before = held()
    use(), use()
    wait_for(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


@unsanitized
def test_running_out_of_memory_is_an_exception():
    """A row of 300 MB is copied by a worker thread, with 200 MB of address space to spare."""
    python(
        """
        import re, resource, pipeline_ml, pyarrow
        config = {"fields": {"y": "label", "x": "category"}, "data.max_record": "1G"}
        small, large = (pyarrow.table({"y": [1], "x": ["a" * size]}) for size in (1, 300 << 20))
        pipeline_ml.train(config, small)
        model = pipeline_ml.load("out/job", {"data.max_record": "1G"})

        def limit_memory():
            status = open("/proc/self/status").read()
            size = int(re.search(r"VmSize:\\s*(\\d+)", status)[1]) << 10
            resource.setrlimit(resource.RLIMIT_AS, (size + (200 << 20), -1))

        def assert_exhausts(call, *arguments, **options):
            try:
                call(*arguments, **options)
            except MemoryError as error:
                assert "out of memory, asking for" in str(error)
            else:
                raise AssertionError("it did not run out of memory")
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))

        limit_memory()
        assert_exhausts(model.predict, large)
        assert_exhausts(model.predict, small)
        model.close()
        inputs = ["pipe:until test -e limited; do sleep 0.01; done; echo y,x; echo 1,a", small]
        log = lambda line: line.startswith("training") and (limit_memory(), open("limited", "w"))
        assert_exhausts(pipeline_ml.train, config, inputs, test=large, fresh=True, log=log)
        assert len(pipeline_ml.load("out/job").predict(small)) == 1
        """,
        env={"MALLOC_ARENA_MAX": "1"},
    )


def test_a_forked_process_scores_and_a_daemon_threads_job_is_saved_at_exit():
    train(f"data.train={write('log.tsv', clicks(64))}")
    python(
        """
        import os, sys, threading, pipeline_ml
        model = pipeline_ml.load("out", {"job.threads": 2})
        scores = list(model.predict("log.tsv"))
        if not os.fork():
            sys.exit(list(model.predict("log.tsv")) != scores)
        assert os.wait()[1] == 0

        has_stepped = threading.Event()
        options = {
            "overrides": {"job.output": "daemon", "train.log_every": 1},
            "log": lambda line: line.startswith("step") and has_stepped.set(),
        }
        threading.Thread(None, pipeline_ml.train, None, sys.argv[1:], options, daemon=True).start()
        has_stepped.wait()
        """,
        CTR,
        ENDLESS,
    )
    assert checkpoints("daemon")


def test_a_locale_with_a_decimal_comma_changes_nothing():
    source = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    write("comma.def", source)
    train(f"data.train={write('log.tsv', clicks(64))}", "train.learning_rate=0.25")
    python(
        """
        import locale, subprocess, sys, pipeline_ml
        subprocess.run(["localedef", "-c", "-i", "comma.def", "./comma"], capture_output=True)
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert locale.str(0.5) == "0,5"
        pipeline_ml.train(sys.argv[2], overrides=sys.argv[3:])
        """,
        *job("data.train=log.tsv", "train.learning_rate=0.25", output="python"),
        env={"LOCPATH": str(Path.cwd())},
    )
    assert trained("python") == trained("out")
