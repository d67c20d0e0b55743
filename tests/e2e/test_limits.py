"""Input past each limit of docs/limits.md is refused by name, and within bounded memory."""

import gzip
import json
import os
import re
import resource
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from program import BUILD, Running, job, run, summary, train, write
from texts import text_job
from web import fetch, url_in

MB = 1 << 20
# Sanitizers reserve terabytes of address space, so a sanitized build is not capped.
IS_SANITIZED = BUILD.name in ("address", "thread")
needs_cap = pytest.mark.skipif(IS_SANITIZED, reason="a sanitized build cannot be capped")
MACHINE_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
FIELDS = "[fields]\nclick = label\ntag = category\n"
ENDLESS = "tr '\\0' x </dev/zero"


def capped(*arguments, status, megabytes=128):
    """Runs the program with its memory capped, and returns its log. Thread stacks count too."""
    arguments = *arguments, "job.threads=1", "data.readers=1"
    launcher = () if IS_SANITIZED else ("prlimit", f"--data={megabytes * MB}")
    with Running(*arguments, launcher=launcher, stdout=subprocess.DEVNULL) as program:
        program.ends(status)
        return program.log


def refused_under_cap(*arguments):
    return capped(*arguments, status=2, megabytes=1024)


def cap_growth(program, megabytes=128):
    """Caps the further growth of a program that has already reserved its table's address space."""
    status = Path(f"/proc/{program.process.pid}/status").read_text()
    cap = int(re.search(r"VmData:\s*(\d+)", status)[1]) * 1024 + megabytes * MB
    if not IS_SANITIZED:
        resource.prlimit(program.process.pid, resource.RLIMIT_DATA, (cap, cap))


def inspected(source, *settings, fields=FIELDS, status=1, **options):
    config = write("fields.conf", fields)
    arguments = "-c", config, "-n", 0, f"data.train={source}", *settings
    return capped("inspect", *arguments, status=status, **options)


def chunk_header(compressor, size, checksum=0):
    return struct.pack("<5I", 0x01020304, 1, checksum, compressor, size)


def nested(depth):
    return '{"click": 1, "tag": ' + "[" * depth + "1" + "]" * depth + "}\n"


def gzipped(times):
    return gzip.compress(gzipped(times - 1)) if times else b"1,a\n"


@pytest.mark.parametrize("before", ["", "1,a\\n1,b\\n1,c\\n"], ids=["first", "later"])
def test_an_endless_record_is_refused(before):
    said = inspected(f"pipe:printf '{before}'; {ENDLESS}", "data.format=csv")
    assert f"at byte {12 if before else 0} is longer than 16777216 bytes" in said
    assert "data.max_record" in said


@pytest.mark.parametrize("source", ["input", "pipe:cat input"])
@pytest.mark.parametrize("longest", [1024, 200_000])
@pytest.mark.parametrize("before, after", [(0, "\n"), (9, "\n1,a\n"), (9, "")])
def test_max_record_is_exact_for_files_and_pipes(source, longest, before, after):
    write("input", "1,a\n" * before + "1,".ljust(longest, "x") + after)
    inspected(source, f"data.max_record={longest}", status=0)
    write("input", "1,a\n" * before + "1,".ljust(longest + 1, "x") + after)
    said = inspected(source, f"data.max_record={longest}")
    assert f"at byte {4 * before} is longer than {longest} bytes" in said


def test_an_endless_squad_paragraph_is_refused():
    write("start", '{"data": [{"paragraphs": [{"context": "')
    said = capped(
        "inspect", *text_job("mrc", f"data.train=pipe:cat start; {ENDLESS}"), "-n", 0, status=1
    )
    assert "paragraph 1 is longer than 16777216 bytes" in said and "data.max_record" in said


def test_a_quoted_cell_is_limited_to_one_megabyte():
    write("input", "1,a\n" * 9 + '1,"' + "x" * (MB - 2) + '"\n')
    inspected("input", status=0)
    write("input", "1,a\n" * 9 + '1,"' + "x" * MB + '"\n')
    assert "input:10: a quote opens a cell and does not close it within 1 MB" in inspected("input")


def test_json_nesting_is_limited_to_64_levels():
    inspected(write("input", nested(64)), status=0)
    for depth in 65, 100_000:
        assert "nested more than 64 deep" in inspected(write("input", nested(depth)))


@pytest.mark.parametrize("size, value", [(255, "a"), (256, None)])
def test_a_long_key_of_json_is_ignored(size, value):
    config = write("fields.conf", f"[fields]\nclick = label\n{'k' * size} = category\n")
    write("input", json.dumps({"click": 1, "k" * size: "a"}))
    shown = run("inspect", "-c", config, "data.train=input").stdout
    assert json.loads(shown)["k" * size] == value


def test_a_weight_above_the_limit_is_refused():
    said = inspected(write("input", "1,a,2e9\n"), fields=FIELDS + "w = weight\n")
    assert "not a weight from 0 to 1e9" in said


def test_an_oversized_recordio_chunk_is_refused():
    for header in chunk_header(0, 256 * MB + 1, 7), struct.pack("<2I", 0xCED7230A, 256 * MB + 1):
        write("header", header)
        assert "larger than 256 MiB" in inspected("pipe:cat header /dev/zero")


def test_a_recordio_chunk_that_expands_past_the_limit_is_refused():
    stored = gzip.compress(bytes(MB)) * 1024
    write("input", chunk_header(2, len(stored), zlib.crc32(stored)) + stored)
    assert "not within 256 MiB" in inspected("input", megabytes=512)


def test_an_endless_gzip_header_is_refused():
    write("header", b"\x1f\x8b\x08\x08" + bytes(6))  # a file's name follows
    assert "header at byte 0 is longer than 131072" in inspected(f"pipe:cat header; {ENDLESS}")


def test_nested_compression_is_limited_to_8_layers():
    inspected(write("input", gzipped(8)), status=0)
    assert "packed more than 8 deep" in inspected(write("input", gzipped(9)))


def test_folder_nesting_is_limited_to_32_levels():
    write("d/" * 32 + "input", "1,a\n")
    inspected("d", status=0)
    write("d/" * 33 + "input", "1,a\n")
    assert "nested more than 32 deep" in inspected("d")


def test_an_endless_config_is_refused():
    assert "longer than the limit of 16777216 bytes" in capped("-c", "/dev/zero", status=2)


def test_the_largest_number_of_fields_is_accepted():
    names = ["click", *(f"C{i}" for i in range(1, 16384))]
    write("input", ",".join(names[::-1]) + "\n" + ",".join("1" * len(names)) + "\n")
    inspected("input", fields="[fields]\nclick = label\nC1..C16383 = category\n", status=0)


@pytest.mark.parametrize(
    "settings, reason",
    [
        (["fields.X1..X16345=category"], "more than 16384 fields"),
        (["fields.X1..X9999999999=category"], "at most 16384 names"),
        (["fields.X=numbers 65524"], "more than 65536 numbers"),
        (["fields.X1..X8=label"], "one label, or up to 8"),
        (["fields.X=numbers 65497"], "more than 65535 features"),
        (["model.hidden=" + ",".join("1" * 17)], "up to 16 whole numbers"),
        (["model.embedding_dim=4097"], "from 1 to 4096"),
        ([f"model.field_dim=C{i}: {10 + i}" for i in range(1, 7)], "more than 5 sizes"),
        (["model.cross=C1*C2*C3*C4*C5"], "2 to 4 fields"),
        (["model.layers=49"], "from 1 to 48"),
        (["data.max_record=2G"], "to 1073741824"),
        (["serve.max_body=2G"], "to 1073741824"),
        (["dist.trainers=4097"], "from 1 to 4096"),
        (["dist.servers=4097"], "from 1 to 4096"),
    ],
)
def test_a_setting_past_its_limit_is_refused(settings, reason):
    assert reason in capped(*job("data.train=synth:9", *settings), status=2)


def test_a_cross_is_cut_off():
    config = write("fields.conf", "[fields]\nclick = label\nC1..C3 = categories\n")
    settings = job("data.train=-", "model.type=linear", "model.cross=C1*C2*C3", config=config)
    with Running(*settings, stdin=subprocess.PIPE) as trainer:
        trainer.says("training")
        cap_growth(trainer)
        values = " ".join(map(str, range(1000)))
        trainer.process.stdin.write(f"1,{values},{values},{values}\n".encode())
        trainer.process.stdin.close()
        trainer.ends(0)
        assert "cut off at 65536 products" in trainer.log
    assert summary()["ids"] == 3000 + 65536


def test_slices_past_the_limit_are_grouped_as_others():
    write("input", "".join(f"{i % 2},{i}\n" for i in range(1010)))
    settings = "data.train=input", "data.test=input", "eval.by=tag"
    train(*settings, config=write("fields.conf", FIELDS))
    assert "(others)" in json.dumps(summary()["test"])


def test_an_oversized_vocabulary_is_refused():
    write("words/vocab.txt", "[UNK]\n" + "a\n" * (1 << 20))
    assert "not from 0 to 1048575" in capped("tokenize", "words", "/dev/null", status=1)


def test_a_pretrained_model_with_too_many_layers_is_refused():
    write("bert/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    shape = {"num_hidden_layers": 49, "hidden_size": 8, "num_attention_heads": 2, "vocab_size": 4}
    write("bert/config.json", json.dumps({"model_type": "bert", **shape}))
    write("bert/model.safetensors", struct.pack("<Q", 2) + b"{}")
    assert "48 are the most" in capped(*text_job("classify", "model.init=bert"), status=2)


def test_too_many_classes_are_refused():
    write("input", "text\tlabel\n" + "".join(f"a\t{i}\n" for i in range(100_001)))
    said = capped(*text_job("classify", "data.train=input"), status=2)
    assert "more than 100000 different labels" in said


def test_an_endless_text_is_refused():
    write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    assert "too long" in capped("tokenize", "words", "/dev/zero", status=1, megabytes=512)


def test_an_oversized_tokenizer_file_is_refused():
    os.truncate(write("words/vocab.txt", ""), 1 << 40)
    said = capped("tokenize", "words", "/dev/null", status=1, megabytes=512)
    assert "longer than the limit of 268435456 bytes" in said


def test_an_oversized_safetensors_header_is_refused():
    write("bert/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    shape = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "vocab_size": 4}
    write("bert/config.json", json.dumps({"model_type": "bert", **shape}))
    os.truncate(write("bert/model.safetensors", struct.pack("<Q", 1 << 30)), 2 << 30)
    said = capped(*text_job("classify", "model.init=bert"), status=1)
    assert "not a safetensors file" in said


def test_oversized_request_bodies_and_headers_are_refused():
    train("data.train=synth:32")
    with Running("serve", "out", "--listen", "127.0.0.1:0", "job.threads=1") as server:
        url = url_in(server)
        server.says("loaded version")
        cap_growth(server)
        claimed = fetch(url, "/score", "", {"Content-Length": str(16 * MB + 1)})
        streamed = fetch(url, "/score", (bytes(MB) for _ in range(160)))
        for reply in claimed, streamed:
            assert reply.status == 413 and "serve.max_body" in reply.text
        assert fetch(url, "/healthz", headers={"Padding": "x" * (128 << 10)}).status == 431
        assert fetch(url, "/healthz").status == 200


def test_an_endless_certificate_is_refused():
    keys = "serve.tls_certificate=/dev/zero", "serve.tls_key=/dev/zero"
    said = capped("serve", "out", "--listen", "127.0.0.1:0", *keys, status=1)
    assert "longer than the limit of 1048576 bytes" in said


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (
            job(
                "model.hidden=65536",
                "model.embedding_dim=4096",
                "model.cross_layers=1",
                "model.type=dcn2",
            ),
            "Lower model.hidden",
        ),
        (job("model.hidden=65536", "train.batch_size=1000000"), r"Lower train.batch_size to \d"),
        (
            text_job(
                "mrc",
                "data.train=synth:2000,before=300",
                "train.batch_size=2000",
                "model.layers=48",
                "model.feed_forward=8000",
                "model.width=2",
                "model.heads=1",
                "train.schedule=constant",
                "train.warmup=0",
            ),
            r"Lower train.batch_size to about \d",
        ),
    ],
    ids=["weights", "clicks", "texts"],
)
@needs_cap
@pytest.mark.skipif(MACHINE_MEMORY > 4e11, reason="they might fit")
def test_a_job_too_large_for_memory_is_refused_before_it_starts(arguments, advice):
    assert re.search(advice, refused_under_cap(*arguments))


HUGE = ["model.layers=24", "model.width=4096", "model.heads=64", "model.feed_forward="]
TOO_LARGE = {
    **{kind: text_job(kind, *HUGE) for kind in ("classify", "mrc", "ernie_doc", "translate")},
    "deepest": text_job("mrc", *HUGE, "model.layers=48"),
    "clicks": job("model.hidden=" + ",".join(["8192"] * 16)),
    "two ranks": text_job("mrc", *HUGE, "--trainers", 2),
}


@needs_cap
@pytest.mark.parametrize("arguments", TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_model_whose_tensors_fit_only_one_by_one_is_refused(arguments):
    said = refused_under_cap(*arguments)
    assert re.search(r"the model needs \d+ MB to train, and this process has \d+ MB", said)
    assert re.search(r"Lower model.(layers|hidden).* at most [\d.]+ million fit", said)


@needs_cap
def test_ernie_docs_memory_counts_as_part_of_the_model():
    arguments = text_job("ernie_doc", "model.memory=4096", "train.batch_size=100000")
    assert "Lower model.memory or train.batch_size" in refused_under_cap(*arguments)


@needs_cap
def test_the_size_that_is_said_to_fit_trains_and_a_smaller_cap_refuses_to_score_it():
    settings = [
        "model.width=512",
        "model.feed_forward=2048",
        "train.max_steps=1",
        "data.max_seq_len=32",
    ]
    said = capped(*text_job("classify", *settings, "model.layers=48"), status=2, megabytes=600)
    weights, fitting = map(float, re.findall(r"([\d.]+) million", said))
    layers = int(48 * fitting / weights * 0.5)  # half, for the activations and the libraries
    capped(*text_job("classify", *settings, f"model.layers={layers}"), status=0, megabytes=600)
    size = Path("out/model/model.safetensors").stat().st_size // MB
    assert size > 30
    said = capped("predict", "out", write("texts", "a\n"), status=2, megabytes=size)
    assert "Score it where there is more memory" in said


def test_a_translator_has_at_most_30_layers():
    assert "lower model.layers" in run(*text_job("translate", "model.layers=31"), status=2).stderr
    run(*text_job("translate", "model.layers=30", "train.max_steps=1"))
