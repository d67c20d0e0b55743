"""The smallest jobs and tokenizers that have every kind of file, for seeds and tests to damage."""

import ctypes
import json
from pathlib import Path

from program import Running, run, write
from token_texts import unigram_files

# GPT-2's spellings of the 256 bytes.
BYTES = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
PAIRS = {
    token: i for i, token in enumerate(["<s>", "<pad>", "</s>", "<mask>", "ab", "Ġab", *BYTES])
}
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "c", "a", "##ab", "##b", "你", ","]
ADDED = [{"id": 3, "content": "<x>", "lstrip": True, "rstrip": True, "single_word": False}]
TOKENIZERS = {
    "piece_list": {
        "vocab.txt": "\n".join(PIECES),
        "tokenizer_config.json": '{"do_lower_case": true}',
    },
    "settings": {
        "vocab.txt": "\n".join(PIECES),
        "added_tokens.json": '{"Ab": 12}',
        "special_tokens_map.json": '{"additional_special_tokens": ["<x>"], "unk_token": "[UNK]"}',
        "tokenizer_config.json": json.dumps(
            {"tokenizer_class": "BertTokenizer", "model_max_length": int(1e30)}
        ),
    },
    "unigram": unigram_files(),
    "merge_list": {"vocab.json": json.dumps(PAIRS), "merges.txt": "#version: 0.2\na b\nĠ ab\n"},
    "words": {
        "source.dict": "<s>\n<e>\n<unk>\nc@@\nab\na\nb\n",
        "bpe.codes": "#version: 0.2\na b</w>\nb a\n",
    },
    "pieces": {
        "tokenizer.json": json.dumps(
            {
                "added_tokens": ADDED,
                "normalizer": {"type": "BertNormalizer", "clean_text": True, "lowercase": True},
                "pre_tokenizer": {"type": "BertPreTokenizer"},
                "model": {
                    "unk_token": "[UNK]",
                    "continuing_subword_prefix": "##",
                    "max_input_chars_per_word": 100,
                    "vocab": {token: i for i, token in enumerate(PIECES)},
                },
            }
        )
    },
    "pairs": {
        "tokenizer.json": json.dumps(
            {
                "added_tokens": ADDED,
                "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True},
                "model": {"type": "BPE", "vocab": PAIRS, "merges": ["a b", ["Ġ", "ab"]]},
            }
        )
    },
}

CLICKS = "fields.y=label fields.n=number fields.c=category fields.d=categories data.max_bad=1"
CLICKS += " model.embedding_dim=2 model.hidden=3 table.max_memory=1M"
TEXTS = "model.layers=1 model.width=4 model.heads=2 data.max_seq_len=12 data.max_query_length=3"
ROWS = ["y,n,c,d\n1,2.5,a,b\n0,,x,y\n", '{"n": 1, "c": "a", "d": ["b", 2]}\n', "1 |c a |n n:2\n"]
QUESTION = '{"id": "q", "question": "a", "context": "c ab the a b c a b", "answers": ["ab"]}\n'

# Each one's settings, and some requests.
JOBS = {
    "dcn2": (
        f"{CLICKS} model.type=dcn2 model.cross_rank=2 model.cross=c*n model.field_dim=d:3"
        " table.admit_after=2 train.shuffle=true train.shuffle_window=12",
        ROWS,
    ),
    "join": (
        f"{CLICKS} model.type=dlrm fields.id=id fields.at=time data.clicks=FOLDER/clicks.jsonl"
        " join.window=3s join.grace=0",
        ROWS[1:],
    ),
    "features": (
        f"{CLICKS} fields.at=time fields.m=number lookups.c=FOLDER/side.csv features.h=hour(at)"
        " features.r=rate(c*d,1m) features.s=history(c,d,2) features.delay=2s train.epochs=2",
        ROWS[1:],
    ),
    "classify": (
        f"{TEXTS} job.task=classify model.tokenizer=FOLDER/merge_list",
        [
            '{"text": "ab c", "text_b": "a"}\n',
            "text\tlabel\nab\t1\n",
            'a "b", c\n',
            'id,text\n1,"a, b"\n',
            "review\nab, c\n\n",
            "__label__1 ab c\n",
            "key;body\n1;a b\n",
        ],
    ),
    "lora": (
        f"{TEXTS} job.task=classify model.tokenizer=FOLDER/merge_list model.objective=multi_label"
        " model.lora_rank=2 model.lora_targets=all-linear train.class_weights=balanced",
        ['{"id": 1, "text": "ab c", "labels": ["0", "1"]}\n', "id,text,labels\n1,ab,0|1\n"],
    ),
    "mpnet": (
        f"{TEXTS} job.task=classify model.type=mpnet model.tokenizer=FOLDER/merge_list",
        ['{"text": "ab c", "text_b": "a"}\n'],
    ),
    "modernbert": (
        f"{TEXTS} job.task=classify model.type=modernbert model.tokenizer=FOLDER/merge_list",
        ['{"text": "ab c", "text_b": "a"}\n'],
    ),
    "ernie_doc": (
        f"{TEXTS} job.task=mrc model.type=ernie_doc model.memory=4 data.doc_stride=3"
        " model.tokenizer=FOLDER/merge_list",
        [QUESTION, "question,context,answer,answer_start\na,c ab,ab,2\n"],
    ),
    "tag": (
        f"{TEXTS} job.task=tag model.tokenizer=FOLDER/merge_list",
        ["ab, c  ab 你é c ab c ab c\n", "ab\tO\nc\tB-a\n\n", '{"tokens": ["ab", ""], "id": 1}\n'],
    ),
    "embed": (
        f"{TEXTS} job.task=embed model.tokenizer=FOLDER/merge_list fields.text=text"
        " fields.source=text fields.target=text fields.id=id embed.prompts=ask=a embed.prompt=ask"
        " model.pooling=max,mean model.normalize=true",
        [
            '{"id": 1, "text": "ab c", "target": ["a", "", "b"]}\n',
            "ab c\n\n",
            "source\tid\nab\t1\n",
        ],
    ),
    "translate": (
        f"{TEXTS} job.task=translate model.tokenizer=FOLDER/words answer.beam=2 train.average=2",
        ["cab a\n\nb\ta\n", '{"source": "a b"}\n'],
    ),
}


# The processes that write a sharded checkpoint of some of the jobs.
SHARDED = {
    "dcn2": ["dist.backend=ps", "dist.servers=3"],
    "ernie_doc": ["dist.trainers=2"],
}


def record(number):
    question = json.loads(QUESTION)
    texts = {"text": "ab c", "source": "a cab", "target": "b", "label": number % 2}
    texts |= {"spans": [{"start": 0, "end": 2, "label": "a"}]}
    clicks = {"y": number % 2, "n": number, "c": number % 3, "d": [number // 2, 1]}
    return {**question, **texts, **clicks, "id": number, "at": 1_700_000_000 + number}


def config(kind, output, steps):
    """It reads from inputs/, which this writes if it is not there."""
    folder = Path("inputs").resolve()
    if not folder.exists():
        write(folder / "train.jsonl", "".join(json.dumps(record(i)) + "\n" for i in range(40)))
        write(folder / "clicks.jsonl", "".join(json.dumps(record(i)) + "\n" for i in (1, 4, 9, 30)))
        write(folder / "side.csv", "c,m\n0,1.5\n1,7\n")
        for name, files in TOKENIZERS.items():
            for file, content in files.items():
                write(folder / name / file, content)
    usual = f"job.output={output} job.device=cpu job.threads=1 data.readers=1 train.batch_size=4"
    usual += f" data.train=FOLDER/train.jsonl train.max_steps={steps or ''}"
    settings = (setting.split(".", 1) for setting in f"{usual} {JOBS[kind][0]}".split())
    text = "".join(f"[{section}]\n{setting}\n" for section, setting in settings)
    return text.replace("FOLDER", str(folder))


def checkpoint(kind, output, *settings):
    run("-c", write(f"{output}.conf", config(kind, output, steps=2)), *settings)
    return Path(output, "checkpoints/step_2")


def base_and_delta(output, *settings):
    path = write(f"{output}.conf", config("dcn2", output, steps=None))
    endless = [
        "train.epochs=1000000",
        "publish.every=10ms",
        "table.evict_after=2",
        "publish.keep=99",
    ]
    with Running("-c", path, *endless, *settings) as job:
        job.until(lambda: list(Path(output).glob("published/delta_*")))
        job.stop()
    links = sorted(
        Path(output).glob("published/*_*"), key=lambda link: int(link.name.split("_")[1])
    )
    return links[0], next(link for link in links if link.name.startswith("delta"))


def split_tensors(content):
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), content[start:]


def join_tensors(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def seal(path):
    """Makes the checksum of a file that was edited true again."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    content, sums = path.read_bytes(), path.with_name("checksums.json")
    entry = {"size": len(content), "xxh3": f"{xxh3(content, len(content)):016x}"}
    if path.name.startswith("shard_"):
        listing = path.with_name("manifest.json")
        manifest = json.loads(listing.read_text())
        next(shard for shard in manifest["shards"] if path.name in shard)[path.name] = entry
        seal(write(listing, json.dumps(manifest)))
    else:
        write(sums, json.dumps({**json.loads(sums.read_text()), path.name: entry}))
