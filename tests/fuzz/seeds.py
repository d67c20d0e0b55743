"""Writes the fuzzers' first inputs: corpus/ and samples/, in the current folder."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

from containers import DIALECTS, recordio, tensor, tensor_record
from fuzz import record_seeds, tiny
from program import ROOT, run, write

TEXTS = {
    "csv": [
        'Title\ny,a,b\r\n1,"2.5","x,""y""\n"\n0,NA,5.0\n',
        "sep=;\ny;1;2;w;t;g;i\nyes;[1, 2];a|b;1,5;2020-01-02 03:04:05+01:00;g;7\n",
        "1\tx\ty\tz\t-3e2\t14102100\t\n",
        'y,a,b\n1,2,"27\\" wide, black"\n0,inf,"C:\\\\"\n',
        "1\t\\N\ta\\tb\\\nc\n0\t1.8e+01\tx\\\\\n",
        "# y f:token_seq\n1 c(1,2)\n0 {a,b}\n",
        "y;f\n1;['a' 'b\\u00e9']\n0;array([np.int64(1), ...], dtype=object)\n1;{\"x y\",NULL}\n",
        '"y","a","b"\n"1",1,2,"x"\n"2",0,3,"y"\n',
    ],
    "jsonl": ['{"y":1,"a":{"b":2.5},"f":["x\\u00e9\\ud83d\\ude00",3,null],"1":[1,2],"t":1e9}\n'],
    "multislot": ["1 1 1 0.5 2 7 8\n", "1 0 3 1 2 3\n", "1 yes 2 1 2 0 1 2 1 1600000000 1 5 1 6\n"],
    "slot": ["y:1 a:0.5 b:7 f:8 f:9 1:2 1:3\n", "1:y 5:f 6:f\n"],
    "vw": [
        "-1 2 'tag|f:2 a:0.5 b |n a:3 b=x 1:4\n| x y\n",
        "1 1 0.5 |f :1 :2 c:rome d:inf |n b:x\n",
    ],
    "libsvm": ["1:2 qid:3 1:0.5 7:1e-3 # note\n-1 2:1\n", "1:0.5 cost:2 1:nan\n0:1.5 2:1\n"],
    "libffm": ["1 0:5:1 1:7:0.25 2:9:1\n"],
}
# By the first byte that chooses their fields in formats.c: these filter, explode or escape.
SELECTIONS = {
    "csv": {
        129: "y,a,b\n2,1,\"[{'c': ['x', 'y'], 'd': (1, None)}, {'c': array([3])}]\"\n0,7,[]\n",
        130: "y,a,b\n1,\"[7, None, 'x y']\",x\n,p q,1.0\n0,r,z\n",
        131: "1::a b::x\\::y\n0::[c]::\\N\n",
    },
    "jsonl": {
        129: '// note\n{"y":2,"b":[{"c":["x",1],"d":[1,null]},{"d":"1,2"}],"a":1}\n{"b":null}\n',
        130: '{"y":1,"a":[7,null,"x y"],"b":["x"]}\n{"a":"p q","b":{"c":Infinity}}\n',
    },
    "vw": {129: "2 |b.c x y |n a:1\n", 130: "1 |a p q |b x\n|a r:2 |b 1\n"},
    "libsvm": {130: "1 3:1 4:1\n", 131: "1 3:1 4:0.5\n"},
}
TAGGED = [
    "-DOCSTART- -X- O\n\n# O\nNew York B-a\nb I-a\r\n \n O\nc B-a b\n",
    "# sent_id = 1\n1-2\tab" + "\t_" * 8 + "\n1\ta\t_\tNOUN" + "\t_" * 6 + "\n\t\n",
    'Word,Tag\n",",O\n"""",a-B\n,\nb,O\n',
    "a\nb\n\nc\nd\n",
    '{"tokens": ["a", "b"], "ner_tags": [0, -100], "text": " a b", "w": ["a"], "t": ["O"]}\n',
    '{"text": "é b", "label": [[0, 1, "a"]]}\n{"text": "a", "ents": [{"start": 0, "end": 1}]}\n',
    "text,entities,tokens\na b,\"[(0, 1, 'a')]\",['a' 'b']\n",
]
RANKED = [
    {"context": {"c": 1, "at": 1_700_000_050}, "candidates": [{"d": [1, 2], "n": 3}, {}], "top": 1},
    {"candidates": [{"c": None, "id": "a\n"}, {"c": 2, "id": 7}], "context": {"c": 1, "d": "1 2"}},
    {"context": {"d": [1], "n": 2}, "candidates": [{"c": i % 3} for i in range(33)]},
    {"context": None, "candidates": [{"N": 1.5e3, "x": {"y": [True]}, "id": -0.5}], "top": None},
]
PROSE = "The cab's  <mask> [MASK] abba, 12 caf\u00e9 \u0130 \u4f60\ud55c\U0001f600\u200b\t<x>\n"
PROSE += "\x01\ufb01 e\u0323\u0301 AB </s>"
BOOKKEEPING = ("keys", "removed", "history", "moments", "sums", "candidates", "pending")


def archives(text):
    tar, zipped = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        member = tarfile.TarInfo("a.txt")
        member.size = len(text)
        archive.addfile(member, io.BytesIO(text))
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", text)
    return [tar.getvalue()[:2048], zipped.getvalue()]


def converted():
    fields = ["fields.y=label", "fields.a=number", "fields.b=category"]
    run("convert", "data.train=-", *fields, "work/converted.recordio", stdin="1,2,x\n0,3,y\n")
    return Path("work/converted.recordio").read_bytes()[24:]


def seeds_of(sample, *patterns):
    """The inputs that leave these files of a sample as they are. samples.h has their form."""
    for path in (path for pattern in patterns for path in Path("samples", sample).glob(pattern)):
        line, content = f"{sample}/{path.name}", path.read_bytes()
        if path.suffix == ".safetensors":
            header, data = tiny.split_tensors(content)
            content = json.dumps(header, separators=(",", ":")).encode()
            for name in header:
                if name.endswith((*BOOKKEEPING, "head.weight", "_scale")):
                    first, end = header[name]["data_offsets"]
                    yield f"{line}/{name}\n".encode() + data[first:end][:256]
        yield f"{line}\n".encode() + content


def add_samples(seeds):
    for kind, (_, requests) in tiny.JOBS.items():
        shutil.copytree(tiny.checkpoint(kind, f"work/{kind}"), f"samples/{kind}")
        for nested in list(Path("samples", kind).glob("*/*")):
            nested.rename(f"{nested.parent}+{nested.name}")
            nested.parent.rmdir()
        write(f"samples/{kind}/job.conf", tiny.config(kind, "resumed", steps=4))
        write(f"samples/{kind}/request", requests[0])
        seeds["model"] += seeds_of(kind, "model.*", "config.json")
        seeds["checkpoint"] += seeds_of(kind, "state.json", "optimizer.*")
        seeds["request"] += [f"{kind}/request\n{request}".encode() for request in requests]
    for kind in ("dcn2", "join", "features"):
        write(f"samples/{kind}/rank.json", json.dumps(RANKED[0]))
        seeds["rank"] += [f"{kind}/rank.json\n{json.dumps(r)}".encode() for r in RANKED]
    seeds["model"] += seeds_of("classify", "checksums.json")
    seeds["model"] += seeds_of("embed", "modules.json", "*sentence*.json", "1_Pooling*")
    seeds["checkpoint"] += [*seeds_of("dcn2", "model.*"), *seeds_of("ernie_doc", "config.json")]

    for kind, sharing in tiny.SHARDED.items():
        sample = f"{kind}_sharded"
        shutil.copytree(tiny.checkpoint(kind, f"work/{sample}", *sharing), f"samples/{sample}")
        write(f"samples/{sample}/job.conf", tiny.config(kind, "resumed", steps=4))
        write(f"samples/{sample}/request", tiny.JOBS[kind][1][0])
        seeds["model"] += seeds_of(sample, "manifest.json", "shard_*.model.*")
        seeds["checkpoint"] += seeds_of(sample, "manifest.json", "model.*", "shard_*")

    for precision in "fp32", "fp16", "int8":
        base, delta = tiny.base_and_delta(f"work/{precision}", f"publish.precision={precision}")
        shutil.copytree(base, f"published/delta_{precision}/base_1")
        for target, folder in ("model", base), ("delta", delta):
            sample = f"{target}_{precision}"
            shutil.copytree(folder, f"samples/{sample}")
            write(f"samples/{sample}/request", tiny.JOBS["dcn2"][1][0])
            seeds[target] += seeds_of(sample, "model.*", "checksums.json")

    for kind, files in tiny.TOKENIZERS.items():
        for name, content in {**files, "text": PROSE}.items():
            write(f"samples/{kind}/{name}", content)
        seeds["tokenizers"] += seeds_of(kind, "*")


class Reduced:
    """An object that is pickled as a call of `function`, and then given `state`."""

    def __init__(self, function, arguments, state):
        self.parts = function, arguments, state

    def __reduce__(self):
        return self.parts


def dtype():
    """Stands for NumPy's function of this name."""


def _reconstruct():
    """Stands for NumPy's function of this name."""


def pickled_array(protocol):
    floats = Reduced(dtype, ("f4", False, True), (3, "<", None, None, None, -1, -1, 0))
    state = 1, (2, 1), floats, False, struct.pack("<2f", 1, -2)
    return pickle.dumps({"a": Reduced(_reconstruct, (), state), "b": {"c": "d"}}, protocol)


def main():
    for folder in ("work", "samples", "published"):
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder).mkdir()
    text = b"1 |f a\n0 |f b\n"
    chunks = [recordio(kind, [text]) for kind in DIALECTS]
    packed = [gzip.compress(text) * 2, bz2.compress(text), lzma.compress(text), *archives(text)]
    labels = tensor("q", [[1], [0]])
    seeds = {name: [text.encode() for text in texts] for name, texts in TEXTS.items()}
    seeds["tensors"] = [
        tensor_record(labels, tensor("f", [[0.5], [2]]), tensor("q", [[1, 2], [3]], True)),
        converted(),
    ]
    seeds = {name: [bytes([n]) + s for s in some for n in range(4)] for name, some in seeds.items()}
    for name, some in SELECTIONS.items():
        seeds[name] += [bytes([first]) + text.encode() for first, text in some.items()]
    seeds["containers"] = [b"\x10" + s for s in [*chunks, *packed, text.decode().encode("utf-16")]]
    seeds["containers"] += [bytes([128 + n // 3 + n % 3 * 3]) + chunks[n][20:] for n in range(9)]
    document = {"data": [{"paragraphs": [{"context": "a", "qas": [{"id": 1, "question": "b"}]}]}]}
    seeds["containers"] += [
        bytes([first]) + json.dumps(value, indent=1).encode()
        for first in (2, 3)
        for value in (document, document["data"])
    ]
    seeds["conll"] = [bytes([n]) + text.encode() for text in TAGGED for n in (0, 1, 2, 3, 13)]
    seeds["config"] = [path.read_bytes() for path in (ROOT / "conf").rglob("*.conf")]
    seeds["config"].append(b"[challenger a]\njob.seed = 2\nwindow = 64\n[challenger b]\n")
    pull = struct.pack("<2Q112x4Q", 1, 1, 2, 7, 9, 0)
    seeds["messages"] = [bytes([n]) + pull[8 * (n % 2) :] for n in range(1, 8)]
    seeds["messages"] += [b"\0\x20" + struct.pack("<4I2Q", 0, 30, 1, 0, 2, 1)]
    header = {
        kind: {"dtype": kind, "shape": shape, "data_offsets": [16 * i, 16 * i + 16]}
        for i, (kind, shape) in enumerate(
            [("F32", [2, 2]), ("F16", [8]), ("BF16", [4, 2]), ("I64", [2]), ("I8", [4, 4])]
        )
    }
    seeds["safetensors"] = [json.dumps(header).encode(), tiny.join_tensors(header, bytes(80))]
    seeds["pickle"] = [pickled_array(protocol) for protocol in (2, 3, 4)]
    seeds |= {
        name: [] for name in ("model", "checkpoint", "delta", "request", "rank", "tokenizers")
    }
    seeds |= record_seeds.by_format()
    add_samples(seeds)
    for name, some in seeds.items():
        for number, seed in enumerate(some):
            write(f"corpus/{name}/seed{number}", seed)


if __name__ == "__main__":
    main()
