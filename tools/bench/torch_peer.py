"""wide_deep in PyTorch, as a benchmark's peer. Prints its rows a second as JSON.

The peer only trains: its ids are numbered beforehand (`respell arrays`) and lie in
the device's memory, it keeps no metric, and its start and its warm-up are not timed.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

NUMBERS, FIELDS = 13, 26


class Tower(nn.Module):
    """The layers after the lookups. torch.compile gets only these, because it does not support
    sparse gradients."""

    def __init__(self, dim: int, hidden: list[int]) -> None:
        super().__init__()
        widths = [FIELDS * dim + NUMBERS, *hidden]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(widths[-1], 1))

    def forward(self, wide: Tensor, vectors: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=wide.is_cuda):
            deep = self.layers(torch.cat([vectors.flatten(1), numbers], 1))
        logits = (deep + wide.sum(1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")


# Takes a batch's ids. Gives their wide weights and their vectors, as [row, field, value].
LookUp = Callable[[Tensor], tuple[Tensor, Tensor]]
Tables = tuple[LookUp, list[torch.optim.Optimizer], Tensor]


def pytorch_tables(ids: Tensor, dim: int) -> Tables:
    """Two tables with sparse gradients. Returns the lookup, its optimisers and its ids."""
    count = int(ids.max()) + 1
    wide = nn.Embedding(count, 1, sparse=True, device=ids.device)
    embedding = nn.Embedding(count, dim, sparse=True, device=ids.device)
    nn.init.zeros_(wide.weight)
    nn.init.uniform_(embedding.weight, -0.01, 0.01)
    groups = [{"params": [wide.weight], "lr": 0.07}, {"params": [embedding.weight], "lr": 0.02}]
    adagrad = torch.optim.Adagrad(groups, initial_accumulator_value=1)
    return lambda batch: (wide(batch), embedding(batch)), [adagrad], ids


def fbgemm_tables(ids: Tensor, dim: int) -> Tables:
    """TorchRec's engine on the CPU: a table for each field, with AdaGrad fused into the backward
    pass. The wide weight follows the vector, in a row whose width must be a multiple of four."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    by_field = torch.stack([column.unique(return_inverse=True)[1] for column in ids.T], 1)
    on_cpu = fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(int(column.max()) + 1, dim + 4, *on_cpu) for column in by_field.T],
        optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=0.02,
        eps=1.0,
    )

    def look_up(batch: Tensor) -> tuple[Tensor, Tensor]:
        rows = tables(batch.T.flatten(), torch.arange(batch.numel() + 1))
        rows = rows.view(len(batch), FIELDS, dim + 4)
        return rows[:, :, dim : dim + 1], rows[:, :, :dim]

    return look_up, [], by_field


TABLES = {"pytorch": pytorch_tables, "fbgemm": fbgemm_tables}


def measure(options: argparse.Namespace) -> float:
    torch.set_flush_denormal(True)
    path = Path(options.arrays)
    words = torch.from_file(str(path), size=path.stat().st_size // 4, dtype=torch.int32)
    words = words.view(-1, 1 + NUMBERS + FIELDS)[: options.rows].to(options.device)
    floats, ids = words[:, : 1 + NUMBERS].view(torch.float32), words[:, 1 + NUMBERS :].long()
    standardized = (floats[:, 1:] - floats[:, 1:].mean(0)) / floats[:, 1:].std(0)
    look_up, optimizers, ids = TABLES[options.tables](ids, options.dim)
    whole = len(ids) - len(ids) % options.batch
    columns = floats[:, 0].contiguous(), standardized, ids
    batches = list(
        zip(*(torch.split(column[:whole], options.batch) for column in columns), strict=True)
    )
    with torch.device(options.device):
        tower = Tower(options.dim, [int(width) for width in options.hidden.split(",")])
    optimizers.append(torch.optim.Adam(tower.parameters(), 1e-3, fused=True))
    loss_of = torch.compile(tower, mode="reduce-overhead") if options.compiled else tower

    def step(labels: Tensor, numbers: Tensor, batch: Tensor) -> None:
        loss_of(*look_up(batch), numbers, labels).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def now() -> float:
        if ids.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    for batch in batches[:20]:
        step(*batch)
    start, steps = now(), 0
    while time.perf_counter() - start < options.seconds:
        step(*batches[(20 + steps) % len(batches)])
        steps += 1
    return float(steps * options.batch / (now() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arrays")
    parser.add_argument("--dim", type=int, default=8)
    parser.add_argument("--hidden", default="128,64")
    parser.add_argument("--tables", choices=TABLES, default="pytorch")
    parser.add_argument(
        "--rows", type=int, help="use only the first rows, and size the tables to them"
    )
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compiled", action="store_true")
    print(json.dumps({"rows_per_second": measure(parser.parse_args()), "torch": torch.__version__}))


if __name__ == "__main__":
    main()
