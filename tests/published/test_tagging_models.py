"""Published models on the task tag, against transformers and seqeval."""

import gzip
import shutil

import pytest
import transformers
from program import run, write
from seqeval.metrics import f1_score
from tag_oracle import entities_of_pipeline, first_pieces, line_for, tag_words
from texts import CONFIGS, evaluate, lines_of, objects
from token_texts import SCRIPTS

NER = "dslim/bert-base-NER"
HEAD = transformers.AutoModelForTokenClassification
TEXTS = [
    "My name is Wolfgang and I live in Berlin, near O'Neill's pub (U.S.-owned).",
    "Angela Merkel traf Emmanuel Macron in Zürich; Владимир Путин живёт в Москве.",
    "Xi Jinping (习近平) met Kishida (岸田文雄) in Tōkyō 🇯🇵, and Σωκράτης in Αθήνα.",
    "Reuters: محمد صلاح joined Liverpool from Roma, नरेन्द्र मोदी told Samsung 삼성전자.",
    *filter(None, SCRIPTS),
]


def sentences_of(data, count):
    text = gzip.decompress((data / "text/wnut17/wnut17_dev.conll.gz").read_bytes()).decode()
    blocks = text.split("\n\n")[:count]
    write("sample.conll", "\n\n".join(blocks) + "\n")
    return [list(zip(*(line.split("\t") for line in b.split("\n")), strict=True)) for b in blocks]


def test_predict_needs_no_config_and_gives_the_entities_of_transformers_pipeline():
    tagger = transformers.pipeline("ner", NER, aggregation_strategy="first")
    path = write("texts.jsonl", lines_of({"text": text} for text in TEXTS))
    found = [line["entities"] for line in objects(run("predict", f"hf:{NER}", path).stdout)]
    assert found == [entities_of_pipeline(tagger, text) for text in TEXTS]
    assert sum(map(len, found)) > 20


def test_conll_gets_transformers_tags_and_seqevals_f1(data):
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(NER), HEAD.from_pretrained(NER)
    sentences = sentences_of(data, 40)
    expected = [line_for(words, tag_words(model, tokenizer, list(words))) for words, _ in sentences]
    assert objects(run("predict", f"hf:{NER}", "sample.conll").stdout) == expected

    records = [
        {
            "tokens": words,
            "tags": [t.replace("person", "PER").replace("location", "LOC") for t in tags],
        }
        for words, tags in sentences
    ]
    f1 = f1_score([record["tags"] for record in records], [line["tags"] for line in expected])
    assert evaluate(f"hf:{NER}", write("gold", lines_of(records)))["f1"] == pytest.approx(100 * f1)
    assert f1 > 0.1


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_a_finetune_has_transformers_alignment_and_gives_our_outputs_there(data, name):
    sentences = sentences_of(data, 1000)
    job = ["-c", CONFIGS["tag"], f"model.init=hf:{name}", "data.train=sample.conll", "data.dev="]
    found = objects(run("inspect", *job, "-n", 1000).stdout)
    sentences_of(data, 4)
    run(
        *job,
        "job.output=out",
        "train.optimizer=sgd",
        "train.learning_rate=0.001",
        "train.max_steps=1",
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained("out/model")
    for (words, tags), window in zip(sentences, found, strict=True):
        encoded = tokenizer(list(words), is_split_into_words=True)
        labelled = {position: tag for position, tag in enumerate(window["tags"]) if tag}
        assert window["ids"] == encoded.input_ids
        assert labelled == {at: tags[word] for word, at in first_pieces(encoded).items()}

    model, report = HEAD.from_pretrained("out/model", output_loading_info=True)
    assert not any(report.values())
    expected = [line_for(w, tag_words(model, tokenizer, list(w))) for w, _ in sentences[:4]]
    assert objects(run("predict", "out/model", "sample.conll").stdout) == expected
    shutil.rmtree("out")
