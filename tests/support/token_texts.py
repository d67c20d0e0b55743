"""Texts that are hard to tokenize, and a comparison of `pipeline tokenize` with an oracle."""

import base64
import json
import random
import struct
import unicodedata

from program import run, write

SCRIPTS = [
    "The quick brown fox didn't jump   over 1000000 lazy dogs!!!!!!! ",
    "  Zwölf Boxkämpfer jagen Viktor quer über den großen Sylter Deich…",
    "Tiếng Việt có dấu, va\u0300 Tie\u0302\u0301ng Vie\u0323\u0302t đã tách dấu.",
    "Съешь же ещё этих мягких французских булок, да выпей чаю.",
    "Ξεσκεπάζω την ψυχοφθόρα βδελυγμία. ΟΔΥΣΣΕΥΣ",
    "نص حكيم له سر قاطع وذو شأن عظيم ﷺ، مَكْتُوبٌ",
    "דג סקרן שט בים מאוכזב ולפתע מצא חֶבְרָה",
    "ऋषियों को सताने वाले दुष्ट राक्षसों के राजा \u0958 क्\u200dष",
    "เป็นมนุษย์สุดประเสริฐเลิศคุณค่า น้ำ",
    "今天天气很好，我们去公园散步吧！（１２３）𠮷",
    "いろはにほへと　ｶﾞｷﾞｸﾞ、パンを㌔で買う。",
    "다람쥐 헌 쳇바퀴에 타고파 \u1112\u1161\u11ab\u1100\u1173\u11af",
    "İstanbul'da ﬁyat ½ ™ 👩\u200d👩\u200d👧 🇩🇪 ❤\ufe0f\ttab\x01",
    "\x01 starts with a control character",
    "",
]
ODD = [*" \t\u00a0\u3000▁\u200d\u200b\ufeff\ufffd\x01éİßª™ﬁ😀", "  ", " " * 30, "'s", "0000", "..."]
ODD += [
    "\u0301",
    "\u0323",
    "\u0345",
    "\u1100",
    "\u1161",
    "\u11a7",
    "\u11a8",
    "ｶ",
    "\uff9e",
    "\u0600",
]


def noise(count, seed, words=()):
    """Seeded random lines, of the characters that Unicode 14 has, and of the given words."""
    chance = random.Random(seed)
    codes = map(chr, range(1, 0x20100))
    known = [c for c in codes if unicodedata.category(c) not in ("Cn", "Cs") and c not in "\r\n"]
    marks = [c for c in known if unicodedata.combining(c) or unicodedata.decomposition(c)]
    prose = [word + " " for line in SCRIPTS for word in line.split()]
    pools = [known, known[:0x800], known[:0x7C], marks, prose, ODD, [*words, " ", "a"]]
    return [
        "".join(chance.choice(chance.choice(pools)) for _ in range(chance.randrange(24)))
        for _ in range(count)
    ]


def differences(model, lines, ids, offsets):
    """The lines on which the program differs from these ids and offsets, with both results."""
    write("lines", "".join(line + "\n" for line in ["first", *lines]))
    found = run("tokenize", model, "lines", "--offsets").stdout.splitlines()[1:]
    expected = [
        " ".join(f"{i}:{a}:{b}" for i, (a, b) in zip(*both, strict=True))
        for both in zip(ids, offsets, strict=True)
    ]
    rows = zip(map(ascii, lines), found, expected, strict=True)
    return sorted((row for row in rows if row[1] != row[2]), key=lambda row: len(row[0]))[:3]


def charsmap(rules):
    """Compiles SentencePiece's normalisation rules, giving each node a block of 256 units."""
    units, replacements, blocks, edges = [256 << 10, *[0] * 511], b"", {b"": 256}, {}
    for old, new in rules.items():
        key = old.encode()
        for size in range(1, len(key) + 1):
            if key[:size] not in blocks:
                at = edges[key[:size]] = blocks[key[: size - 1]] ^ key[size - 1]
                blocks[key[:size]] = len(units)
                units[at] = (at ^ len(units)) << 10 | key[size - 1]
                units += [0] * 256
        units[edges[key]] |= 1 << 8
        units[blocks[key]] = 1 << 31 | len(replacements)
        replacements += new.encode() + b"\0"
    trie = struct.pack(f"<I{len(units)}I", 4 * len(units), *units)
    return base64.b64encode(trie + replacements).decode()


def unigram_files():
    """A tiny Unigram tokenizer that has a step of each kind."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁the", "▁c", "at", "fi", '"', "<0xE4>"]
    pieces += ["<0xBD>", "<0xA0>", *"abcdefghijklmnopqrstuvwxyz."]
    steps = [
        {"type": "Precompiled", "precompiled_charsmap": charsmap({"ﬁ": "fi", "\x01": ""})},
        {"type": "NFKC"},
        {"type": "Replace", "pattern": {"Regex": r"\s{2,}|[\n\t]"}, "content": " "},
        {"type": "Strip", "strip_left": True},
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Lowercase"},
    ]
    added = [{"id": len(pieces), "content": "AB", "normalized": True, "single_word": True}]
    whole = {
        "added_tokens": [*added, {"id": 2, "content": "</s>", "special": True, "lstrip": True}],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        "model": {
            "type": "Unigram",
            "unk_id": 3,
            "byte_fallback": True,
            "vocab": [[piece, -1 - i / 7] for i, piece in enumerate(pieces)],
        },
    }
    return {"tokenizer.json": json.dumps(whole, ensure_ascii=False)}
