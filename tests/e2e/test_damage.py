"""Model files that are damaged or inconsistent in ways that their checksums do not show."""

import json
import os
import resource
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from fuzz import tiny
from program import Running, run, write
from web import fetch, metrics_of, url_in


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with the output of each tiny job."""
    with chdir(tmp_path_factory.mktemp("trained")):
        for kind in tiny.JOBS:
            tiny.checkpoint(kind, kind)
        return Path.cwd()


def model_of(trained, kind):
    shutil.copytree(
        trained / kind / "model", "model", ignore=shutil.ignore_patterns("checksums.json")
    )


def edit(path, **changes):
    """Changes keys of a JSON file. A value of None removes its key."""
    content = {**json.loads(Path(path).read_text()), **changes}
    write(path, json.dumps({key: value for key, value in content.items() if value is not None}))


def predict(kind, *settings, status):
    return run("predict", "model", *settings, stdin=tiny.JOBS[kind][1][0], status=status)


def cpu_seconds():
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime


LARGER, RANGE = "describes a larger", "out of range"
LONG_QUESTION = [["max_query_length", str(2**64 - 1)]]
WIDE = [["type", "dcn2"], ["hidden", "4096,4096"]]
MANY_LANES = {"model": [["type", "ernie_doc"], ["parity", "1"]], "train": [["batch_size", "9999"]]}


@pytest.mark.parametrize(
    ("kind", "name", "changes", "status", "message"),
    [
        ("dcn2", "model.json", {"model": WIDE}, 1, LARGER),
        ("dcn2", "model.json", {"data": [["pipe_command", "cat"]]}, 1, "not set data.pipe_command"),
        ("classify", "model.json", {"answer": [["output", "."]]}, 1, "not set answer.output"),
        ("ernie_doc", "model.json", {"data": LONG_QUESTION}, 2, "leave no room"),
        ("ernie_doc", "model.json", MANY_LANES, 2, "up to 1024"),
        ("classify", "config.json", {"hidden_size": 2048}, 1, LARGER),
        ("classify", "config.json", {"layer_norm_eps": -1}, 2, RANGE),
        ("classify", "config.json", {"model_type": "transformer"}, 2, "no head for the task"),
        ("classify", "config.json", {"model_type": "t5"}, 2, "bert, distilbert, roberta"),
        ("translate", "config.json", {"max_position_embeddings": 10**6}, 2, RANGE),
        ("translate", "config.json", {"decoder_vocab_size": 99999}, 2, "of one size"),
        ("classify", "vocab.json", {"ab": "4"}, 1, '"ab" has an id that is not'),
    ],
)
def test_a_model_with_inconsistent_files_is_refused(trained, kind, name, changes, status, message):
    model_of(trained, kind)
    edit(f"model/{name}", **changes)
    assert message in predict(kind, status=status).stderr


def test_a_click_model_is_refused_for_a_text_task(trained):
    model_of(trained, "dcn2")
    edit("model/model.json", model=[], fields=[["y", "label"], ["c", "text"]])
    assert "no config.json" in predict("dcn2", "job.task=classify", status=1).stderr


def test_a_bad_last_line_of_bpe_codes_is_an_error(trained):
    model_of(trained, "translate")
    write("model/bpe.codes", "#version: 0.2\na b\na\n")
    assert "line 3 of the codes" in predict("translate", status=1).stderr


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "checksums.json", "vocab.txt"])
@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink("/dev/zero", path)])
def test_a_fifo_or_device_in_a_model_folder_is_refused(trained, name, make):
    model_of(trained, "classify")
    Path("model", name).unlink(missing_ok=True)
    make(f"model/{name}")
    assert f"{name} is not a plain file" in predict("classify", status=1).stderr


def test_a_vocabulary_with_partial_utf8_does_not_split_characters():
    odd = [prefix + bytes([byte]) for prefix in (b"", b"##") for byte in range(128, 256)]
    write("vocab.txt", b"\n".join([b"[UNK]", b"[CLS]", b"[SEP]", *odd]))
    assert run("tokenize", "vocab.txt", stdin="한 " * 3000).stdout.split().count("0") == 3000


def test_stray_bytes_are_tokenized_in_linear_time(trained):
    before = cpu_seconds()
    run("tokenize", trained / "inputs/merge_list", stdin=b"\x80" * 300_000)
    assert cpu_seconds() - before < 5


def test_an_answer_without_an_offset_is_sought_in_linear_time(trained):
    model_of(trained, "ernie_doc")
    write("model/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n")
    os.remove("model/merges.txt")
    edit("model/tokenizer_config.json", tokenizer_class="BertTokenizer")
    question = {"question": "a", "context": "a" * 2**21, "answer": "a" * 2**20 + "b"}
    before = cpu_seconds()
    run("predict", "model", stdin=json.dumps(question))
    assert cpu_seconds() - before < 5


@pytest.mark.parametrize(
    "changes",
    [
        {"step": -1},
        {"examples": None},
        {"position": None},
        {"position": {"split_size": 1}},
        {"optimizer": {}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_invalid_state_json_is_reported_as_damaged(trained, changes):
    folder = shutil.copytree(trained / "dcn2", Path("out")) / "checkpoints/step_2"
    edit(folder / "state.json", **changes)
    tiny.seal(folder / "state.json")
    log = run("-c", trained / "dcn2.conf", "job.output=out", status=1).stderr
    assert f'state.json is damaged: "{next(iter(changes))}"' in log and "--fresh" in log


def test_a_delta_that_lacks_a_tensor_leaves_its_base_in_use():
    base, delta = tiny.base_and_delta("out")
    shutil.copytree(base, "published/base_1")
    shutil.copytree(delta, "published/delta_2", ignore=shutil.ignore_patterns("checksums.json"))
    header, data = tiny.split_tensors((delta / "model.safetensors").read_bytes())
    del header["deep_table.embedding"]
    write("published/delta_2/model.safetensors", tiny.join_tensors(header, data))
    rows = tiny.ROWS[0]
    with Running("serve", "published", "--listen", "127.0.0.1:0") as server:
        server.says("has no tensor deep_table.embedding")
        url = url_in(server)
        assert fetch(url, "/score", rows).text == run("predict", base, stdin=rows).stdout
        server.until(lambda: metrics_of(url)["pipeline_chain_broken"] == 1)
