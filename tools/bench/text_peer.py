"""Trains the peer of a text model: transformers' for an encoder, or torch.nn.Transformer. It gets
the windows that `pipeline inspect` prints, already padded and on the device, and our model's shape.
It prints the real tokens a second, which for a translator are the targets'."""

import argparse
import itertools
import json
import math
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Window = dict[str, Any]
Batch = dict[str, torch.Tensor]
WARMING_STEPS = 3


class Translator(torch.nn.Module):
    def __init__(self, config: dict[str, Any], dropout: float) -> None:
        super().__init__()
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        self.source = torch.nn.Embedding(config["vocab_size"], width)
        self.target = torch.nn.Embedding(config["decoder_vocab_size"], width)
        self.output = torch.nn.Linear(width, config["decoder_vocab_size"], bias=False)
        torch.nn.init.normal_(self.source.weight, std=width**-0.5)
        if config["share_embeddings"]:
            self.target.weight = self.output.weight = self.source.weight
        self.positions = torch.nn.Parameter(torch.randn(1024, width), requires_grad=False)
        self.dropout = torch.nn.Dropout(dropout)
        self.body = torch.nn.Transformer(
            width,
            config["num_attention_heads"],
            layers,
            layers,
            config["intermediate_size"],
            dropout,
            batch_first=True,
            norm_first=config["normalize_before"],
        )
        self.smoothing = 0 if config["paddle_parity"] else 0.1
        # The peer applies dropout only where our model does.
        for layer in [*self.body.encoder.layers, *self.body.decoder.layers]:
            layer.dropout.p = 0
            for attention in layer.self_attn, getattr(layer, "multihead_attn", layer.self_attn):
                attention.dropout = dropout if config["paddle_parity"] else 0

    def embed(self, table: torch.nn.Embedding, ids: torch.Tensor) -> Any:
        return self.dropout(
            table(ids) * math.sqrt(table.embedding_dim) + self.positions[: ids.shape[1]]
        )

    def forward(
        self,
        source: torch.Tensor,
        target: torch.Tensor,
        labels: torch.Tensor,
        padding: torch.Tensor,
    ) -> Any:
        future = torch.ones(
            target.shape[1], target.shape[1], dtype=torch.bool, device=target.device
        ).triu(1)
        x = self.body(
            self.embed(self.source, source),
            self.embed(self.target, target),
            tgt_mask=future,
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return torch.nn.functional.cross_entropy(
            self.output(x).flatten(0, 1), labels.flatten(), label_smoothing=self.smoothing
        )


def padded(rows: list[list[int]], filler: int = 0) -> torch.Tensor:
    longest = max(map(len, rows))
    return torch.tensor([row + [filler] * (longest - len(row)) for row in rows])


def translator_batch(windows: list[Window]) -> Batch:
    sources = [window["ids"][: window["segments"].index(1)] for window in windows]
    targets = [window["ids"][window["segments"].index(1) :] for window in windows]
    return {
        "source": padded(sources),
        "target": padded([ids[:-1] for ids in targets]),
        "labels": padded([ids[1:] for ids in targets], -100),
        "padding": padded(sources, -1) < 0,
    }


def encoder_batch(windows: list[Window], config: dict[str, Any]) -> Batch:
    ids = [window["ids"] for window in windows]
    batch = {"input_ids": padded(ids), "attention_mask": padded(ids, -1) >= 0}
    if config["model_type"] == "bert":
        batch["token_type_ids"] = padded([window["segments"] for window in windows])
    if "target" in windows[0]:
        return batch | {"labels": torch.tensor([float(w["target"]) for w in windows])}
    if "targets" in windows[0]:
        names = sorted(config["label2id"], key=config["label2id"].get)
        rows = [[float(w["targets"].get(name, 0)) for name in names] for w in windows]
        return batch | {"labels": torch.tensor(rows)}
    if "tags" in windows[0]:
        tags = [[config["label2id"].get(tag, -100) for tag in w["tags"]] for w in windows]
        return batch | {"labels": padded(tags, -100)}
    if "label" in windows[0]:
        return batch | {"labels": torch.tensor([config["label2id"][w["label"]] for w in windows])}
    return batch | {
        f"{end}_positions": torch.tensor([w[end] for w in windows]) for end in ("start", "end")
    }


def cut_batches(windows: list[Window], by_tokens: bool, grouped: bool) -> list[list[Window]]:
    """Each batch is as large as our first batch, in windows or in tokens."""

    def size(window: Window) -> int:
        return max(window["segments"].count(0), window["segments"].count(1) - 1) if by_tokens else 1

    most = sum(size(window) for window in windows if window["step"] == 1)
    random.shuffle(windows)
    if grouped and by_tokens:
        windows.sort(key=lambda window: (window["segments"].count(1), len(window["ids"])))
    elif grouped:
        windows.sort(key=lambda window: len(window["ids"]))
    ends = itertools.accumulate(map(size, windows))
    batches = [
        [window for window, _ in group]
        for _, group in itertools.groupby(
            zip(windows, ends, strict=True), lambda pair: (pair[1] - 1) // most
        )
    ]
    random.shuffle(batches)
    return batches


def compiled(model: Any, options: argparse.Namespace) -> Any:
    """The batches differ in length, so one program is compiled for all of them."""
    return torch.compile(model, dynamic=True) if options.compiled else model


def make_model(
    options: argparse.Namespace, config: dict[str, Any]
) -> tuple[Any, Callable[[Batch], Any]]:
    if config["model_type"] == "transformer":
        translator = Translator(config, 0.1 if config["paddle_parity"] else 0.3)
        translate = compiled(translator, options)
        return translator, lambda batch: translate(**batch)
    import transformers

    model = getattr(transformers, config["architectures"][0]).from_pretrained(options.model)
    if options.lora:
        import peft

        sizes = {"r": options.lora, "lora_alpha": 2 * options.lora}
        adapters = peft.LoraConfig(task_type="SEQ_CLS", modules_to_save=["pooler"], **sizes)
        model = peft.get_peft_model(model, adapters)
    encode = compiled(model, options)
    return model, lambda batch: encode(**batch).loss


def updater(model: Any, rate: float, steps: int, clips: bool) -> Callable[[Any], None]:
    """Returns the function that takes a loss and makes one step of AdamW."""
    learned = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in learned if (p.dim() > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, fused=True)
    warmup = max(steps // 10, 1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, (steps - step) / (steps - warmup))
    )

    def update(loss: Any) -> None:
        loss.backward()
        if clips:
            torch.nn.utils.clip_grad_norm_(learned, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("windows", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--grouped", action="store_true", help="batches of similar length")
    parser.add_argument("--steps", type=int, help="all of the epochs, if it is not given")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument(
        "--rate", type=float, default=5e-5, help="with a tenth of warm-up, then falling to zero"
    )
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--lora", type=int, help="the rank of adapters on queries and values")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random.seed(options.seed)
    torch.manual_seed(options.seed)
    config = json.loads((options.model / "config.json").read_text())
    translates, on_gpu = config["model_type"] == "transformer", options.device != "cpu"
    with options.windows.open() as lines:
        windows = [json.loads(line) | {"tokens": None} for line in lines]
    cut = [
        each
        for _ in range(options.epochs)
        for each in cut_batches(windows, translates, options.grouped)
    ][: options.steps]
    batches = [
        translator_batch(each) if translates else encoder_batch(each, config) for each in cut
    ]
    del cut, windows
    sizes = [
        int((batch["labels"] >= 0).sum() if translates else batch["attention_mask"].sum())
        for batch in batches
    ]
    batches = [
        {name: tensor.to(options.device) for name, tensor in batch.items()} for batch in batches
    ]

    model, loss_of = make_model(options, config)
    update = updater(model.to(options.device).train(), options.rate, len(batches), not translates)
    for _ in range(1 + on_gpu):  # on a GPU, a first pass warms up every shape
        for step, batch in enumerate(batches):
            with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
                loss = loss_of(batch)
            update(loss)
            if step + 1 in (WARMING_STEPS, len(batches)):
                loss.item()
                end = time.perf_counter()
            if step + 1 == WARMING_STEPS:
                start = end
    if options.save:
        model.save_pretrained(options.save)
    print(json.dumps({"tokens_per_second": sum(sizes[WARMING_STEPS:]) / (end - start)}))


if __name__ == "__main__":
    main()
