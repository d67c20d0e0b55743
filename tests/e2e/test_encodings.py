"""Text encodings and times, with Python's codecs and datetime as the oracles."""

import csv
import gzip
import io
import json
import random
import subprocess
import zipfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from containers import recordio, tensor, tensor_record
from counting_model import numbered, times_trained
from launchers import finish, roles
from program import Running, job, run, summary, train, weights, write
from texts import text_job, windows
from web import fetch, url_in

FIELDS = "[fields]\nclick = label\nname = category\n"

# By iconv's name: Python's name, and some letters. In GBK, CP932 and BIG5 the second byte of the
# first letter is a backslash. glibc holds back CP1258's letters until it has seen the next byte.
ENCODINGS = {
    "GBK": ("gbk", "\u4e57北京上海"),
    "GB18030": ("gb18030", "北京ß\U0001f600"),
    "CP932": ("cp932", "表ソ東京ｱ"),
    "BIG5": ("big5", "功許台北"),
    "EUC-KR": ("euc_kr", "서울부산"),
    "ISO-2022-JP": ("iso2022_jp", "東京大阪あ"),
    "UTF-7": ("utf_7", "é北京\U0001f600"),
    "KOI8-R": ("koi8_r", "Москва"),
    "CP1258": ("cp1258", "ăâđêô"),
    "IBM037": ("cp037", "éñüß"),
    "latin1": ("latin_1", "Ã©éñ"),
    "UTF-8": ("utf_8", "é北\U0001f600"),
    "UTF-16": ("utf_16", "\u010a\u0a0a北\U0001f600"),
    "UTF-16BE": ("utf_16_be", "\u010a\u0a0a北\U0001f600"),
    "UTF-32": ("utf_32", "\u010a北\U0001f600"),
}
HARD = ["GBK", "ISO-2022-JP", "UTF-16"]


def rows_in(encoding, count):
    """Every row has a name of its own."""
    chance, letters = random.Random(count), ENCODINGS[encoding][1]
    return [
        {"click": i % 2, "name": f"{i}" + "".join(chance.choices(letters, k=1 + i % 9))}
        for i in range(count)
    ]


def table(rows, header=True):
    out = io.StringIO()
    writer = csv.DictWriter(out, ["click", "name"], lineterminator="\n")
    writer.writerows([{"click": "click", "name": "name"}] * header + rows)
    return out.getvalue()


def encoded(text, encoding):
    return text.encode(ENCODINGS[encoding][0])


def inspect(source, *settings, fields=FIELDS, **options):
    config = write("fields.conf", fields)
    return run("inspect", "-c", config, "-n", 99999, f"data.train={source}", *settings, **options)


def decoded(source, *settings, **options):
    lines = inspect(source, *settings, **options).stdout.split("\n")[:-1]
    return [json.loads(line) for line in lines]


def rejects():
    return [json.loads(line) for line in Path("out/rejects.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_named_encoding_reads_as_python_decodes_it(encoding):
    rows = rows_in(encoding, 20000)
    write("log.csv", encoded(table(rows)[:-1], encoding))
    assert decoded("log.csv", f"data.encoding={encoding}") == rows


@pytest.mark.parametrize("encoding", HARD)
def test_the_encoding_applies_to_every_kind_of_input(encoding):
    rows = rows_in(encoding, 300)
    content = encoded(table(rows), encoding)
    write("log.csv", content)
    write("log.gz", gzip.compress(content))
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("a.csv", encoded(table(rows[:100]), encoding))
        archive.writestr("b.csv", encoded(table(rows[100:]), encoding))
    write("array.json", encoded(json.dumps(rows, ensure_ascii=False, indent=1), encoding))
    write("returns.csv", encoded(table(rows).replace("\n", "\r"), encoding))
    records = [encoded(json.dumps(row, ensure_ascii=False), encoding) for row in rows]
    write("log.recordio", recordio("mxnet", records))
    setting = f"data.encoding={encoding}"
    for source in "log.gz", "log.zip", "array.json", "returns.csv", "log.recordio":
        assert decoded(source, setting) == rows, source
    assert decoded("-", setting, stdin=content) == rows
    assert decoded("pipe:dd if=log.csv bs=1 status=none", setting) == rows
    assert decoded("log.gz", setting, "data.pipe_command=tee seen") == rows
    assert Path("seen").read_bytes() == content


def test_each_record_may_have_its_own_byte_order():
    orders = ["utf-16-be", "utf-16-le"] * 2
    write("log.recordio", recordio("mxnet", ["\ufeff1,北".encode(order) for order in orders]))
    assert decoded("log.recordio", "data.encoding=UTF-16") == [{"click": 1, "name": "北"}] * 4


def test_records_of_tensors_are_not_converted():
    record = tensor_record(tensor("q", [[1], [0]]), tensor("q", [[255], [65535]]))
    write("log.recordio", recordio("mxnet", [record]))
    expected = [{"click": 1, "name": "255"}, {"click": 0, "name": "65535"}]
    assert decoded("log.recordio", "data.encoding=UTF-16") == expected
    assert "does not apply" in inspect("log.recordio", "data.encoding=UTF-16").stderr


@pytest.mark.mock_kafka
def test_kafka_messages_are_converted_and_an_invalid_one_is_a_bad_record(cluster):
    rows = rows_in("GBK", 96)
    messages = [encoded(table(rows[i : i + 24], header=False), "GBK") for i in range(0, 96, 24)]
    messages.insert(2, b"1,\x81\n")
    cluster.ask("topic t 1")
    producer = ["kcat", "-b", cluster.brokers, "-q", "-P", "-t", "t", "-D", ";"]
    subprocess.run(producer, input=b";".join(messages), check=True)
    config = write("fields.conf", FIELDS)
    train(f"data.train={write('log.csv', table(rows))}", config=config, output="expected")
    settings = [f"data.train={cluster.address('t')}", "kafka.stop=end", "data.encoding=GBK"]
    train(*settings, "train.max_steps=1", config=config)  # stops within the second message
    assert "t/0: offset 2: it has bytes" in train(*settings, config=config, status=1).stderr
    train(*settings, "data.max_bad=1", config=config)
    assert weights() == weights("expected")


def test_paired_translation_files_are_both_converted():
    sources, targets = "北京 a\n上海 b\n京 c\n", "a 上\nb 海\nc 北\n"
    pair = ["data.train=sources", "data.train_target=targets", "data.dev=", "data.test="]
    write("sources", sources)
    write("targets", targets)
    expected = windows("translate", *pair)
    write("sources", sources.encode("gbk"))
    write("targets", targets.encode("gbk"))
    assert (
        windows("translate", *pair, "data.encoding=GBK") == expected != windows("translate", *pair)
    )
    write("targets", targets.encode("gbk").replace(b"b ", b"b\x81 "))
    failed = run("inspect", *text_job("translate", *pair, "data.encoding=GBK"), status=1)
    assert "sources:2: its translation in targets: it has bytes" in failed.stderr


def test_init_predict_and_eval_take_the_setting():
    text = table([{"click": i % 2, "name": "北京上海"[i % 4]} for i in range(200)])
    write("utf8.csv", text.replace("name", "城市"))
    write("gbk.csv", text.replace("name", "城市").encode("gbk"))
    config = write("job.conf", run("init", "gbk.csv", "data.encoding=GBK").stdout)
    train(config=config)
    for command in "predict", "eval":
        expected = run(command, "out/model", "utf8.csv").stdout
        assert run(command, "out/model", "gbk.csv", "data.encoding=GBK").stdout == expected


def test_serve_converts_request_bodies():
    text = table(rows_in("GBK", 64))
    train(f"data.train={write('log.csv', text)}", config=write("fields.conf", FIELDS))
    serve = ["serve", "out/model", "--listen", "127.0.0.1:0"]
    assert "data.encoding" in run(*serve, "data.encoding=nothing", status=2).stderr
    with Running(*serve, "data.encoding=GBK") as running:
        url = url_in(running)
        scores = run("predict", "out/model", "log.csv").stdout
        assert fetch(url, "/score", text.encode("gbk")).text == scores
        refused = fetch(url, "/score", b"1,a\n1,\x81\n")
        assert refused.status == 400 and "line 2: it has bytes" in refused.text


def test_line_numbers_stay_right_after_an_invalid_cell_of_several_lines():
    write("log.csv", b'click,name\n1,a\n0,"b\n\x81\nc"\n1,\x81\n')
    config = write("fields.conf", FIELDS)
    train("data.train=log.csv", "data.encoding=GBK", "data.max_bad=2", config=config)
    assert [reject["place"] for reject in rejects()] == ["log.csv:3", "log.csv:6"]


def test_init_writes_the_setting_for_a_text_task():
    rows = [f"{i % 2},这是 第 {i} 个 句子\n" for i in range(50)]
    write("gbk.csv", ("label,text\n" + "".join(rows)).encode("gbk"))
    config = run("init", "gbk.csv", "--task", "classify", "data.encoding=GBK").stdout
    assert "encoding = GBK" in config


@pytest.mark.parametrize("name", ["no-such-encoding", "GBK//IGNORE"])
def test_an_unknown_encoding_is_a_usage_error_before_anything_starts(name):
    failed = train("data.train=pipe:touch started", f"data.encoding={name}", status=2)
    assert f'data.encoding: "{name}"' in failed.stderr
    assert not Path("out").exists() and not Path("started").exists()


@pytest.mark.parametrize(
    ("encoding", "invalid"),
    [
        ("GBK", b"\x81"),
        ("CP949", b"\xa2\xe8"),
        ("CP1252", b"\x81"),
        ("ISO-2022-JP", b"\xe9"),
        ("UTF-8", b"\xe5\x8c"),
        ("UTF-16LE", b"\x00\xd8"),
        ("UTF-32BE", b"\x00\x11\x00\x00"),
    ],
)
def test_invalid_bytes_make_their_record_bad_and_no_other(encoding, invalid, tally):
    lines = [f"1,{serial}\n" for serial in range(30000)]
    bad = [0, 7, 8, 20000, 29999]
    for at in bad:
        lines[at] = lines[at].replace("\n", "!\n")
    content = "".join(lines)[:-1].encode(encoding).replace("!".encode(encoding), invalid)
    settings = [f"data.train={write('log.csv', content)}", f"data.encoding={encoding}"]
    failed = train(*settings, config=tally, status=1)
    assert f"log.csv:1: it has bytes that are not valid in {encoding}" in failed.stderr
    train(*settings, "data.max_bad=5", "train.max_steps=1", config=tally)
    train(*settings, "data.max_bad=5", config=tally)
    assert [reject["place"] for reject in rejects()] == [f"log.csv:{at + 1}" for at in bad]
    assert times_trained() == [1] * (len(lines) - len(bad))


def test_invalid_bytes_in_a_cell_of_several_lines_reject_the_whole_record():
    write("log.csv", b'click,name\n1,a\n0,"b\n1,\x81\n1,c"\n1,"d\ne"\n')
    rows = decoded("log.csv", "data.encoding=GBK", "data.max_bad=1")
    assert [row["name"] for row in rows if "name" in row] == ["a", "d\ne"]


def test_invalid_bytes_in_a_header_are_an_error():
    write("log.csv", b"click,name,\x81\n1,a,b\n")
    failed = inspect("log.csv", "data.encoding=GBK", "data.max_bad=9", status=1)
    assert "log.csv:1: it has bytes that are not valid in GBK" in failed.stderr


@pytest.mark.parametrize("packing", ["plain", "recordio"])
@pytest.mark.parametrize("encoding", HARD)
def test_a_resume_in_mid_file_gives_the_same_model_as_utf8(encoding, packing):
    rows, config = rows_in(encoding, 3000), write("fields.conf", FIELDS)
    train(f"data.train={write('utf8.csv', table(rows))}", config=config, output="expected")
    content = encoded(table(rows), encoding)
    if packing == "recordio":
        groups = [table(rows[i : i + 25], header=False) for i in range(0, len(rows), 25)]
        content = recordio(
            "fluid-none", [encoded(group, encoding) for group in groups], per_chunk=7
        )
    settings = [f"data.train={write('log', content)}", f"data.encoding={encoding}"]
    for steps in 1, 17, 60:
        train(*settings, f"train.max_steps={steps}", config=config)
        assert summary()["steps"] == steps
    train(*settings, config=config)
    assert weights() == weights("expected")


def test_a_resume_refuses_an_encoding_that_changes_the_trained_text():
    write("log.csv", encoded(table(rows_in("GBK", 300)), "GBK"))
    config = write("fields.conf", FIELDS)
    train("data.train=log.csv", "data.encoding=GBK", "train.max_steps=2", config=config)
    failed = train("data.train=log.csv", "data.encoding=latin1", config=config, status=2)
    assert "no longer the same" in failed.stderr


def split_job(tally, *settings):
    splits = ["data.shard=splits", "data.split_size=1024", "train.loss=sum", "job.threads=1"]
    return job("data.train=log.csv", *splits, *settings, config=tally)


def trained_inputs():
    newest = max(Path("out/checkpoints").glob("step_*"), key=lambda path: int(path.name[5:]))
    return (newest / "state.json").read_text()


@pytest.mark.parametrize("encoding", [*HARD, "CP932", "UTF-7", "IBM037"])
@pytest.mark.distributed
def test_trainers_that_split_a_file_train_each_record_once(encoding, tally):
    rows = rows_in(encoding, 1000)
    title = ENCODINGS[encoding][1][1] * 400 + "\n"  # longer in UTF-8 than the first piece
    write("log.csv", encoded(title + table(rows).replace("name", "serial"), encoding))
    arguments = split_job(tally, f"data.encoding={encoding}")
    finish([*arguments, "train.max_steps=11"], roles(0, 2))
    assert ("piece" in trained_inputs()) == (encoding in ("GBK", "CP932"))
    finish(arguments, roles(0, 2))
    split = sorted(weights()["wide_table.keys"])
    assert summary()["examples"] == len(rows)
    write("utf8.csv", table(rows, header=False))
    train("data.train=utf8.csv", config=tally, output="expected")
    assert split == sorted(weights("expected")["wide_table.keys"])


@pytest.mark.distributed
def test_naming_the_encoding_on_a_restart_keeps_the_same_pieces(tally):
    write("log.csv", numbered(0, 2000))
    finish(split_job(tally, "train.max_steps=20"), roles(0, 2))
    finish(split_job(tally, "data.encoding=latin1"), roles(0, 2))
    assert summary()["examples"] == len(times_trained()) == 2000


def names_without_a_setting(content):
    return [row["name"] for row in decoded(write("log", content))]


def test_a_cell_that_is_not_utf8_is_windows_1252():
    high = [bytes([byte]) for byte in range(0x80, 0x100)]
    expected = [f"a{byte.decode('cp1252', 'ignore') or byte.decode('latin-1')}b" for byte in high]
    content = b"click,name\n" + b"".join(b"1,a%sb\n" % byte for byte in high) + "1,é\n".encode()
    assert names_without_a_setting(content) == [*expected, "é"]


@pytest.mark.parametrize("order", ["utf-16-le", "utf-16-be"])
def test_an_unpaired_surrogate_has_one_id_in_every_format(order):
    names = ["a\ud83db", "\ude00", "\ud83d\U0001f600"]
    rows = [{"click": 1, "name": name} for name in names]
    # `inspect` prints each byte that is not UTF-8 as the code point of its value.
    expected = ["a\xed\xa0\xbdb", "\xed\xb8\x80", "\xed\xa0\xbd\U0001f600"]
    text = "\ufeff" + table(rows)
    assert names_without_a_setting(text.encode(order, "surrogatepass")) == expected
    assert names_without_a_setting(text.encode("utf-8", "surrogatepass")) == expected
    assert names_without_a_setting("\n".join(map(json.dumps, rows))) == expected


def test_utf16_that_stops_within_a_character_is_truncated():
    write("log.csv", "click,name\n1,\U0001f600".encode("utf-16")[:-2])
    assert "truncated: the UTF-16 text" in inspect("log.csv", status=1).stderr


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_config_may_be_utf16_or_windows_1252(codec):
    fields = "\ufeff" * (codec != "cp1252") + FIELDS.replace("name", "prix €")
    write("log.csv", "click,prix €\n1,a\n")
    assert decoded("log.csv", fields=fields.encode(codec)) == [{"click": 1, "prix €": "a"}]


def test_a_file_name_that_is_not_utf8_survives_a_checkpoint(tally):
    name = bytes(range(0x80, 0x100)).decode("utf-8", "surrogateescape")
    write(name, numbered(0, 100))
    train(f"data.train={name}", "train.max_steps=1", config=tally)
    train(f"data.train={name}", config=tally)
    assert times_trained() == [1] * 100


TIMES = "[fields]\nclick = label\nat = time"


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_times_are_those_of_datetime(zone):
    chance, first = random.Random(5), datetime(1000, 1, 2, tzinfo=UTC)
    moments = [first + timedelta(milliseconds=chance.randrange(2 * 10**14)) for _ in range(3000)]
    moments += [
        datetime(year, month, 1, tzinfo=UTC) + timedelta(milliseconds=step)
        for year in (1899, 1900, 1969, 1970, 2000, 2024, 2038, 2100, 2311)
        for month in range(1, 13)
        for step in (-1, 0)
    ]
    expected = [moment.isoformat(timespec="milliseconds")[:-6] + "Z" for moment in moments]
    zones = [timezone(timedelta(minutes=chance.randrange(-1439, 1440))) for _ in moments]
    local = [moment.astimezone(own) for moment, own in zip(moments, zones, strict=True)]
    for pattern, texts in [
        ("", [moment.isoformat() for moment in local]),
        (" %d/%m/%Y %H:%M:%S", [moment.strftime("%d/%m/%Y %H:%M:%S.%f") for moment in moments]),
    ]:
        write("log.csv", "click,at\n" + "".join(f"1,{text}\n" for text in texts))
        rows = decoded("log.csv", fields=TIMES + pattern, env={"TZ": zone})
        assert [row["at"] for row in rows] == expected


def test_a_day_is_accepted_only_if_its_month_has_it():
    days = [(y, m, d) for y in (1900, 2000, 2023, 2024, 2400) for m in range(14) for d in range(33)]
    write("log.csv", "click,at\n" + "".join(f"1,{y}-{m}-{d}\n" for y, m, d in days))
    expected = []
    for day in days:
        with suppress(ValueError):
            expected.append(f"{datetime(*day):%Y-%m-%d}T00:00:00.000Z")
    rows = decoded("log.csv", "data.max_bad=9999", fields=TIMES)
    assert [row["at"] for row in rows if "at" in row] == expected
