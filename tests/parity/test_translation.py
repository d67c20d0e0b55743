"""The translator against torch.nn's layers, a search without a cache, sacreBLEU and subword-nmt."""

import gzip
import io
import json
import math
import random
from functools import partial
from pathlib import Path

import pytest
import sacrebleu
import torch
from oracles import PLAIN, assert_match, by_step, last_gradients, padded, saved
from program import run, write
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe
from texts import evaluate, events, judge, train_text, windows
from torch.func import functional_call
from torch.nn import functional


class ReluWithKink(torch.autograd.Function):
    """A ReLU whose backward pass follows the program's where an input is within rounding of zero.

    Such a unit may be on in the program and off here, and both gradients are right. The gradient of
    the bias before the ReLU is a sum over tokens, so it shows which side the program took. All
    other inputs keep the side that they have here."""

    @staticmethod
    def forward(context, x, bias_gradient):
        context.save_for_backward(x, bias_gradient)
        return x.relu()

    @staticmethod
    def backward(context, upstream):
        x, bias_gradient = context.saved_tensors
        inputs, incoming = x.flatten(0, -2), upstream.flatten(0, -2)
        gradient = incoming * (inputs > 0)
        for token, unit in (inputs.abs() < 1e-5).nonzero().tolist():
            others = gradient[:, unit].sum() - gradient[token, unit]
            error_if_off = abs(others - bias_gradient[unit])
            error_if_on = abs(others + incoming[token, unit] - bias_gradient[unit])
            gradient[token, unit] = incoming[token, unit] * (error_if_on < error_if_off)
        return gradient.view_as(x), None


def relu_with_kink(bias_gradient, x):
    return ReluWithKink.apply(x, bias_gradient)


class Translator:
    """Runs the program's saved weights through torch.nn's layers. `gradients` are the program's,
    for ReluWithKink."""

    def __init__(self, output="out", gradients=None):
        self.gradients = gradients
        self.config = config = json.loads(Path(output, "model/config.json").read_text())
        self.weights = {name: tensor.requires_grad_() for name, tensor in saved(output).items()}
        self.width, self.original = config["hidden_size"], config["paddle_parity"]
        sizes = self.width, config["num_attention_heads"], config["intermediate_size"], 0.0
        options = {"batch_first": True, "norm_first": config["normalize_before"]}
        self.layers = {
            "encoder": torch.nn.TransformerEncoderLayer(*sizes, **options),
            "decoder": torch.nn.TransformerDecoderLayer(*sizes, **options),
        }

    def table(self, name):
        return self.weights[
            "encoder.embed_tokens.weight" if self.config["share_embeddings"] else f"{name}.weight"
        ]

    def embed(self, side, ids):
        words = self.table(f"{side}.embed_tokens")[ids]
        if self.original:
            return (
                words
                + self.weights[f"{side}.embed_positions.weight"].detach()[1 : ids.shape[1] + 1]
            )
        angles = torch.arange(ids.shape[1])[:, None] / 10000 ** (
            torch.arange(0, self.width, 2) / self.width
        )
        return words * math.sqrt(self.width) + torch.stack([angles.sin(), angles.cos()], 2).flatten(
            1
        )

    def layer_weights(self, side, n):
        """Paddle scales scores by the width, and torch by a head's, so the queries differ."""

        def own(name):
            return self.weights.get(f"{side}.layers.{n}.{name}", torch.zeros(self.width))

        kinds = (
            {"self": "self_attn", "cross": "multihead_attn"}
            if side == "decoder"
            else {"self": "self_attn"}
        )
        scale, found = self.config["num_attention_heads"] ** (-0.5 * self.original), {}
        for end in "weight", "bias":
            for number, (kind, theirs) in enumerate(kinds.items(), 1):
                q, k, v = (
                    own(f"{kind}_attention.{part}.{end}") for part in ("query", "key", "value")
                )
                found[f"{theirs}.in_proj_{end}"] = torch.cat([q * scale, k, v])
                found[f"{theirs}.out_proj.{end}"] = own(f"{kind}_attention.output.{end}")
                found[f"norm{number}.{end}"] = own(f"{kind}_attention.norm.{end}")
            found[f"linear1.{end}"], found[f"linear2.{end}"] = (
                own(f"inner.{end}"),
                own(f"outer.{end}"),
            )
            found[f"norm{len(kinds) + 1}.{end}"] = own(f"norm.{end}")
        return found

    def stack(self, side, ids, *more, **masks):
        x = self.embed(side, ids)
        for n in range(self.config["num_hidden_layers"]):
            if self.gradients:
                bias_gradient = self.gradients[f"{side}.layers.{n}.inner.bias"].flatten()
                self.layers[side].activation = partial(relu_with_kink, bias_gradient)
            x = functional_call(self.layers[side], self.layer_weights(side, n), (x, *more), masks)
        if self.config["normalize_before"]:
            x = functional.layer_norm(
                x,
                [self.width],
                self.weights[f"{side}.norm.weight"],
                self.weights[f"{side}.norm.bias"],
            )
        return x

    def __call__(self, sources, targets):
        (source, real), (target, _) = padded(sources), padded(targets)
        memory = self.stack("encoder", source, src_key_padding_mask=~real)
        future = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1)
        return (
            self.stack("decoder", target, memory, tgt_mask=future, memory_key_padding_mask=~real)
            @ self.table("output").T
        )


def sides(window):
    cut = window["segments"].index(1)
    return window["ids"][:cut], window["ids"][cut:]


def multi30k(data, language, count=None, folder="tok"):
    name = f"val.lc.norm.tok.{language}.gz" if folder == "tok" else f"val.{language}.gz"
    return (
        gzip.decompress((data / "text/multi30k" / folder / name).read_bytes())
        .decode()
        .splitlines()[:count]
    )


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (
            "translate",
            ["model.layers=4", "model.width=128", "model.heads=4", "model.feed_forward=256"],
        ),
        (
            "wmt16",
            ["model.layers=6", "model.width=512", "model.heads=8", "model.feed_forward=1024"],
        ),
    ],
)
@pytest.mark.parametrize("seed", [1, 2])
def test_the_loss_and_every_gradient_match_pytorch(data, kind, shape, seed):
    pairs = zip(multi30k(data, "en"), multi30k(data, "de"), strict=True)
    write("pairs", "".join(f"{a}\t{b}\n" for a, b in pairs))
    settings = [*PLAIN, *shape, "data.train=pairs", "train.batch_size=3"]
    settings += ["train.learning_rate=0", "train.beta1=0", f"job.seed={seed}"]
    train_text(kind, *settings, "train.max_steps=1")
    sources, targets = zip(*map(sides, by_step(windows(kind, *settings, count=3))[0]), strict=True)
    gradients = last_gradients()
    model = Translator(gradients=gradients)
    labels = padded([target[1:] for target in targets], -100)[0]
    logits = model(sources, [target[:-1] for target in targets]).transpose(1, 2)
    loss = functional.cross_entropy(logits, labels, label_smoothing=0 if model.original else 0.1)
    (loss * ((labels >= 0).sum() if model.original else 1)).backward()
    assert events("train")[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert_match(
        gradients,
        {name: w.grad for name, w in model.weights.items() if "positions" not in name},
    )


@pytest.mark.parametrize(
    ("second_input", "bias_gradient", "expected"),
    [(-1e-7, 5, 3), (1e-7, 2, 0), (-1e-3, 5, 0), (1e-3, 2, 3)],
)
def test_the_oracles_relu_follows_the_program_only_at_zero(second_input, bias_gradient, expected):
    x = torch.tensor([[1.0], [second_input]], requires_grad=True)
    relu_with_kink(torch.tensor([bias_gradient]), x).backward(torch.tensor([[2.0], [3.0]]))
    assert x.grad.flatten().tolist() == [2, expected]


def search(model, source, width, penalty):
    live, finished = [(0.0, [0])], []
    for step in range(longest := 2 * len(source) + 10):
        scores = (
            model([source] * len(live), [ids for _, ids in live])[:, -1].log_softmax(1).tolist()
        )
        tokens = range(1, 2 if step + 1 == longest else len(scores[0]))
        best = sorted(
            (
                (score + row[t], [*ids, t])
                for (score, ids), row in zip(live, scores, strict=True)
                for t in tokens
            ),
            reverse=True,
        )
        finished += [
            (score / (step + 1) ** penalty, ids) for score, ids in best[:width] if ids[-1] == 1
        ]
        live = [each for each in best if each[1][-1] != 1][:width]
        if len(finished) >= width:
            break
    return max(finished)[1][1:-1]


def sentences_of(translations):
    """Joins each list of ids into words, with the dictionary of the model in `out`."""
    words = Path("out/model/source.dict").read_text().splitlines()
    pieces = (" ".join(words[i] for i in ids) for ids in translations)
    return [each.replace("@@ ", "").removesuffix("@@") for each in pieces]


@pytest.mark.parametrize(("width", "penalty"), [(1, 1), (4, 0.6)])
def test_beam_search_matches_a_search_without_a_cache(width, penalty):
    settings = ["model.merges=40", "model.width=32", "model.dropout=0", "train.batch_size=32"]
    train_text("translate", *settings, "data.train=synth:6000")
    model = Translator()
    with torch.no_grad():
        found = [
            search(model, sides(window)[0], width, penalty)
            for window in windows("translate", "model.tokenizer=out", count=12)
        ]
    expected = sentences_of(found)
    assert len(set(expected)) > 6
    assert (
        run(
            "predict", "out", "synth:12", f"answer.beam={width}", f"answer.length_penalty={penalty}"
        ).stdout.splitlines()
        == expected
    )


def test_an_ensemble_translates_and_scores_by_the_mean_of_its_log_probabilities():
    """The members differ in depth, width and the place of their norms."""
    settings = [
        "model.merges=40",
        "model.dropout=0",
        "train.batch_size=32",
        "data.train=synth:3000",
    ]
    train_text("translate", *settings, "model.width=32")
    train_text(
        "translate", *settings, "model.layers=1", "model.norm=post", "job.seed=2", output="b"
    )
    train_text("translate", *settings, "model.layers=3", "job.seed=3", output="c")
    members = [Translator(output) for output in ("out", "b", "c")]

    def ensemble(sources, targets):
        return torch.stack([each(sources, targets).log_softmax(2) for each in members]).mean(0)

    pairs = [sides(w) for w in windows("translate", "model.tokenizer=out", "data.train=synth:60")]
    sources, targets = zip(*pairs, strict=True)
    with torch.no_grad():
        found = [search(ensemble, source, 3, 1) for source in sources[:8]]
        logits = ensemble(sources, [target[:-1] for target in targets]).transpose(1, 2)
        loss = functional.cross_entropy(logits, padded([each[1:] for each in targets], -100)[0])
    expected = sentences_of(found)
    others = "answer.beam=3", "answer.ensemble=b", "answer.ensemble=c/model"
    assert run("predict", "out", "synth:8", *others).stdout.splitlines() == expected
    assert run("predict", "out", "synth:8", others[0]).stdout.splitlines() != expected
    assert evaluate("out", "synth:60", *others)["loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_bleu_of_a_models_translations_matches_sacrebleu():
    train_text(
        "translate",
        "model.width=32",
        "model.dropout=0",
        "train.batch_size=32",
        "data.train=synth:6000",
    )
    pairs = [
        sides({**w, "ids": w["tokens"]})
        for w in windows("translate", "model.tokenizer=out", "data.train=synth:200,seed=3")
    ]
    references = [" ".join(target[1:-1]) for _, target in pairs]
    found = run("predict", "out", "synth:200,seed=3").stdout.splitlines()
    expected = sacrebleu.corpus_bleu(found, [references]).score
    assert 1 < expected < 99 and evaluate("out", "synth:200,seed=3")["bleu"] == pytest.approx(
        expected
    )


def test_subword_nmt_reads_our_codes_and_learns_similar_ones(data):
    english, german = multi30k(data, "en"), multi30k(data, "de")
    write("en", "\n".join(english) + "\n")
    write("de", "\n".join(german) + "\n")
    train_text(
        "translate",
        "data.train=en",
        "data.train_target=de",
        "model.merges=800",
        "train.max_steps=1",
    )
    with open("out/model/bpe.codes") as file:
        codes = BPE(file)
    words = Path("out/model/source.dict").read_text().splitlines()
    ours = [
        " ".join(words[int(i)] for i in line.split()[1:-1])
        for line in run("tokenize", "out", "de").stdout.splitlines()
    ]
    assert ours == [codes.process_line(line) for line in german]
    theirs = io.StringIO()
    learn_bpe(io.StringIO("\n".join(english + german)), theirs, 800)
    pieces = [
        sum(len(each.process_line(line).split()) for line in german)
        for each in (codes, BPE(theirs))
    ]
    assert pieces[0] == pytest.approx(pieces[1], rel=0.01)


@pytest.mark.parametrize("tokenizer", ["13a", "none"])
def test_bleu_of_corrupted_references_matches_sacrebleu(data, tokenizer):
    chance, references = random.Random(1), multi30k(data, "de", folder="raw")
    odd = [
        "1,5",
        "3.",
        "a.b",
        "..",
        "2-3",
        "x-y",
        "&amp;",
        "&lt;b&gt;",
        "(it's)",
        "<skipped>",
        "„ja“",
        "\u00a0",
        ",1",
    ]
    references += ["".join(chance.choices([*odd, " "], k=9)) for _ in range(300)]
    found = [
        " ".join(
            chance.choice(odd) if chance.random() < 0.2 else word
            for word in line.split()[chance.randrange(3) :]
        )
        for line in references
    ]
    for count in 1, 2, 3, len(found):
        expected = sacrebleu.corpus_bleu(
            found[-count:], [references[-count:]], tokenize=tokenizer
        ).score
        assert judge(tokenizer, zip(found[-count:], references[-count:], strict=True)) == [
            pytest.approx(expected)
        ]
