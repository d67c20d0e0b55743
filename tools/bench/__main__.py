"""`make bench`. A figure is the median of several rounds, in which we and the peer alternate."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from functools import partial

from tools.bench import (
    challengers,
    columnar,
    distributed,
    embed,
    families,
    fast_scoring,
    features,
    gpu_host,
    guard,
    java,
    messages,
    models,
    network,
    objectives,
    online,
    python_package,
    quality,
    quantized,
    rank_serving,
    reading,
    scaling,
    streaming,
    tagging,
    targets,
    texts,
    training,
)
from tools.bench.harness import TABLE, WORK, limits, options

SECTIONS: dict[str, Callable[[], None]] = {
    "targets": targets.table,
    "ranking": training.ranking,
    "memory": training.memory,
    "products": training.gemms,
    "serial": training.serial,
    "gpu_host": gpu_host.host_stages,
    "growth": scaling.growth,
    "formats": reading.formats,
    "parquet": columnar.parquet,
    "features": features.features,
    "challengers": challengers.challengers,
    "guard": guard.guard,
    "messages": messages.decoding,
    "kafka": streaming.cost,
    "freshness": streaming.freshness,
    "serving": online.serving,
    "rank": rank_serving.rank,
    "quantized": quantized.quantized,
    "java": java.scoring,
    "python": python_package.scoring,
    "saving": online.saving,
    "churn": online.churn,
    "ranks": distributed.ranks,
    "traffic": distributed.traffic,
    "network": network.network,
    "paddle": distributed.paddle,
    "tokenizers": texts.tokenizers,
    "unigram": texts.unigram,
    "classify": texts.classify,
    "objectives": objectives.speed,
    "lora": objectives.lora,
    "mrc": texts.mrc,
    "tag": tagging.speed,
    "translate": texts.translate,
    "xlm_roberta": partial(families.published, "XLM-R"),
    "mpnet": partial(families.published, "MPNet"),
    "modernbert": partial(families.published, "ModernBERT"),
    "local_attention": families.local_attention,
    "embed": embed.speed,
    "int8": fast_scoring.int8,
    "batching": fast_scoring.batching,
}

# These run only when they are named.
LONG: dict[str, Callable[[], None]] = {
    "sequences": models.sequences,
    "quantiles": models.quantiles,
    "sst2": quality.sst2,
    "mrpc": quality.mrpc,
    "stsb_regression": objectives.stsb,
    "stsb_embed": embed.stsb,
    "chinese": quality.chinese,
    "squad": quality.squad,
    "squad_finetune": quality.squad_finetune,
    "wnut": tagging.wnut,
    "long_documents": quality.long_documents,
    "paddle_transformer": quality.paddle_transformer,
}
# Names for some rows of `targets`.
PARTS: dict[str, Callable[[], None]] = {
    "training": partial(targets.table, "linear", "small", "large"),
    "convert": partial(targets.table, "recordio"),
}
ALL = SECTIONS | LONG | PARTS
PEERS_ON_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}

parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
parser.add_argument("names", nargs="*", help=f"the benchmarks to run: {', '.join(ALL)}")
parser.add_argument("--rows", nargs="+", choices=targets.TARGETS, help="some rows of `targets`")
parser.add_argument("--rounds", type=int, default=options.rounds)
arguments = parser.parse_args()
names = arguments.names or list(SECTIONS)
if unknown := set(names) - set(ALL):
    parser.error(f"there is no benchmark {unknown.pop()}; there are {', '.join(ALL)}")
if arguments.rows and "targets" not in names:
    parser.error("--rows applies only to the benchmark `targets`")
if arguments.rounds < 1:
    parser.error("--rounds must be at least 1")
options.rows, options.rounds = arguments.rows or [], arguments.rounds

if os.environ.get("PIPELINE_ISA") == "avx2":
    os.environ.update(PEERS_ON_AVX2)
WORK.mkdir(parents=True, exist_ok=True)
TABLE.write_text("")
operations, bytes_read = limits()
print(f"{len(os.sched_getaffinity(0))} cores, whose limits are", end=" ")
print(f"{operations / 1e9:.0f} GFLOP/s in FMAs and {bytes_read / 1e9:.1f} GB/s from memory.")
for name in names:
    print(f"\n{name}", flush=True)
    # A child's peak memory counts its parent's, so each benchmark gets a process of its own.
    section = multiprocessing.get_context("fork").Process(target=ALL[name])
    section.start()
    section.join()
    if section.exitcode:
        sys.exit(1)
if comparisons := TABLE.read_text():
    print("\n| job | ours | peer | ratio | of the machine's limit |\n|---|---|---|---|---|")
    print(comparisons, end="")
