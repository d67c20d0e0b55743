"""Parallel text, its dictionaries, and the smoke test of Paddle's Transformer."""

import gzip
import io
import json
import math
import struct
import tarfile
from pathlib import Path

import pytest
from emulation import ON_CUDA, needs_emulator
from launchers import mpirun, needs_mpi
from program import run, summary, write
from texts import evaluate, events, judge, text_job, text_outcome, train_text, windows

PAIRS = [
    (f"a dog {i % 7} runs", f"ein hund {i % 5} läuft{' schnell' * (i % 3)}") for i in range(60)
]


def tabbed(pairs):
    return "".join(f"{source}\t{target}\n" for source, target in pairs)


def write_archive(pairs):
    with tarfile.open("wmt16.tar.gz", "w:gz") as archive:
        for name, content in ("wmt16/val", b"x\ty\n"), ("wmt16/train", tabbed(pairs).encode()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_pairs_aligned_files_and_an_archive_give_one_model():
    train_text("translate", f"data.train={write('pairs', tabbed(PAIRS))}", output="pairs.out")
    write("en", "\ufeff" + "".join(source + "\r\n" for source, _ in PAIRS))
    write("de", gzip.compress("\n".join(target for _, target in PAIRS).encode()))
    write_archive(PAIRS)
    for inputs in (
        ["data.train=en", "data.train_target=de"],
        ["data.train=wmt16.tar.gz::wmt16/train"],
    ):
        train_text("translate", *inputs, "train.max_steps=3", "train.warmup=1", "--fresh")
        train_text("translate", *inputs)
        assert text_outcome() == text_outcome("pairs.out")
    assert evaluate("out", "en", "data.test_target=de") == evaluate("out", "pairs")


def test_files_of_unequal_length_are_an_error():
    write("en", "a\nb\nc\n")
    write("de", "a\nb\n")
    failed = train_text("translate", "data.train=en", "data.train_target=de", status=1)
    assert "de" in failed.stderr and "2 lines" in failed.stderr
    assert "data.train_target" in train_text("translate", "data.train=en", status=1).stderr


def test_dictionaries_are_sorted_by_count_and_dropped_pairs_are_counted():
    write("pairs", "b a b\tx y y\nc b a\ty\n\tx\nb\nb\tx\ty\n" + "b " * 60 + "\ty\n")
    log = train_text("wmt16", "data.train=pairs", "model.vocabulary=5").stderr
    assert "of 6 records read, 0 were truncated and 4 dropped" in log
    assert Path("out/model/source.dict").read_text().split() == ["<s>", "<e>", "<unk>", "b", "a"]
    assert windows("wmt16", "data.train=pairs", "model.vocabulary=5")[1]["ids"] == [
        0,
        2,
        3,
        4,
        1,
        0,
        3,
        1,
    ]


@pytest.mark.quality
@pytest.mark.no_asan
def test_the_synthetic_language_is_learned_with_bpe():
    settings = [
        "data.train=synth:30000",
        "train.batch_tokens=400",
        "model.width=32",
        "model.layers=1",
        "model.merges=150",
        "model.dropout=0",
    ]
    train_text("translate", *settings, "data.dev=synth:100,seed=2", "train.learning_rate=0.02")
    assert summary()["dev"]["bleu"] > 80 and "@@" in Path("out/model/source.dict").read_text()
    assert (
        run("predict", "out", stdin="merry cat sees river\n\ngentle bird\n").stdout
        == "tac yrrem sees revir\n\ndrib eltneg\n"
    )


def test_a_converted_record_is_paddles_nine_tensors():
    write("pairs", "a b\tx\nb\tx y\n")
    run("convert", *text_job("wmt16", "data.train=pairs"), "batch")
    content = Path("batch").read_bytes()[24:]
    assert struct.unpack_from("<I", content) == (9,)
    at, found = 4, []
    for _ in range(9):
        size = struct.unpack_from("<IQII", content, at)[3]
        kind, *shape = content[at + 21 : at + 20 + size : 2]
        layout = struct.Struct(f"<{math.prod(shape)}{'q' if kind == 3 else 'f'}")
        found.append((shape, list(layout.unpack_from(content, at + 20 + size))))
        at += 20 + size + layout.size
    pad, no = 10000, -1e9
    assert at == len(content) and found == [
        ([8, 1], [0, 4, 3, 1, 0, 3, 1, pad]),
        ([8, 1], [1, 2, 3, 4, 1, 2, 3, 0]),
        ([6, 1], [0, 3, pad, 0, 3, 4]),
        ([6, 1], [1, 2, 0, 1, 2, 3]),
        ([2, 2, 4, 4], [0] * 32 + [0, 0, 0, no] * 8),
        ([2, 2, 3, 3], [0, no, no, 0, 0, no, 0, 0, 0] * 4),
        ([2, 2, 3, 4], [0] * 24 + [0, 0, 0, no] * 6),
        ([6, 1], [3, 1, pad, 3, 4, 1]),
        ([6, 1], [1, 1, 0, 1, 1, 1]),
    ]


LAUNCHES = {
    "servers": lambda job: run(*job, "--trainers", 2, "dist.backend=ps", "dist.servers=2"),
    "mpi": pytest.param(lambda job: mpirun(2, job), marks=needs_mpi),
    "cuda": pytest.param(lambda job: run(*job, *ON_CUDA), marks=needs_emulator),
    "resumed": lambda job: [run(*job, "train.max_steps=3"), run(*job)],
}


@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_seven_steps_from_recordio_give_the_losses_of_one_cpu_process(launch):
    write_archive(PAIRS)
    run("convert", *text_job("wmt16", "data.train=wmt16.tar.gz::wmt16/train"), "wmt16.recordio")
    train_text(
        "wmt16",
        "data.train=wmt16.recordio",
        "model.tokenizer=wmt16.recordio.tokenizer",
        output="local",
    )
    launch(text_job("wmt16", "data.train=wmt16.recordio"))
    local, found = (
        [event["recent"]["loss"] for event in events("train", output)]
        for output in ("local", "out")
    )
    assert len(found) == 7 and local[6] < local[0]
    assert found[0] == pytest.approx(local[0], rel=1e-5) and found[6] == pytest.approx(
        local[6], rel=1e-3
    )
    assert json.loads(Path("out/model/config.json").read_text())["vocab_size"] == 10001


@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_table_of_pairs_reads_as_parallel_text(separator):
    write("pairs", "a b\tx\nb\tx y\n")
    write("table", "target\tsource\nx\ta b\nx y\tb\n".replace("\t", separator))
    assert windows("translate", "data.train=table") == windows("translate", "data.train=pairs")


def cycled(letters, joiner=""):
    """Lines of eight letters, each of which starts one letter later."""
    return [joiner.join((letters * 2)[at : at + 8]) for at in range(len(letters))]


CHINESE = "我们今天去学校看书然后回家吃饭"
SCRIPTS = {
    "chinese": (cycled(CHINESE), "bleu-zh"),
    "chinese with names": ([f"{line} Anna 2024" for line in cycled(CHINESE)], "bleu-zh"),
    "japanese": ([f"{line}abc" for line in cycled("私は今日がっこうで本をよみます")], "char"),
    "thai": (cycled("ผมชอบอานหนงสอทบาน"), "char"),
    "segmented": (
        [f"{line[:2]} {line[2:4]} {line[4:6]} {line[6:]} 好 的" for line in cycled(CHINESE)],
        "13a",
    ),
    "korean": (
        [f"{line} 가나 다라" for line in cycled(["학교에", "나는", "오늘", "책을"] * 2, " ")],
        "13a",
    ),
    "english with a name": (
        [f"we saw {line[:2]} in the old town" for line in cycled(CHINESE)],
        "13a",
    ),
}


@pytest.mark.parametrize(("references", "tokenizer"), SCRIPTS.values(), ids=SCRIPTS)
def test_the_references_choose_the_tokenizer_of_bleu(references, tokenizer):
    rows = [(line[:-1] + "x", line) for line in references]
    scores = {name: judge(name, rows) for name in ("13a", "bleu-zh", "char")}
    assert judge("auto", rows) == scores[tokenizer] != [0]
    assert len({score for (score,) in scores.values()}) > 1


def test_bleu_by_characters_has_its_known_value():
    """Of the 1- to 4-grams of five characters, 4 in 5, 3 in 4, 2 in 3 and 1 in 2 match."""
    for tokenizer in "bleu-zh", "char":
        assert judge(tokenizer, [("我们去学校", "我们去学习")]) == [pytest.approx(100 * 0.2**0.25)]


@pytest.mark.no_asan
@pytest.mark.parametrize("tokenizer", ["auto", "13a"])
def test_a_translator_into_chinese_keeps_what_it_learned(tokenizer):
    """With 13a, BLEU is 0 at every epoch, and the loss alone picks the model."""
    pairs = [(f"line {at}", line) for at, line in enumerate(cycled(CHINESE))]
    settings = [f"data.{name}={write('pairs', tabbed(pairs))}" for name in ("train", "dev")]
    settings += ["model.layers=1", "model.width=32", "model.merges=1", "model.dropout=0"]
    settings += [
        "train.epochs=60",
        "train.learning_rate=0.01",
        "train.patience=",
        "train.eval_every=20",
    ]
    log = train_text("translate", *settings, f"answer.bleu_tokenizer={tokenizer}").stderr
    assert ("BLEU uses the tokenizer zh" in log) == (tokenizer == "auto")
    assert summary()["dev"]["bleu"] > 90 if tokenizer == "auto" else summary()["dev"]["bleu"] == 0
    found = run("predict", "out", stdin="".join(f"{source}\n" for source, _ in pairs)).stdout
    assert sum(map(str.__eq__, found.split("\n"), cycled(CHINESE))) >= len(pairs) - 2
