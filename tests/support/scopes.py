"""Reads the scopes in keys.def, and finds jobs inside and outside each of their clauses. A job here
is a dict from each of its DIMENSIONS, and from some keys, to a word."""

import itertools
import re
from dataclasses import dataclass

from program import ROOT

# The first word of each is the usual one.
DIMENSIONS = {
    "command": ["train", "predict", "eval", "serve"],
    "network": [
        *(f"ctr {model}" for model in ("wide_deep", "linear", "fm", "dcn2", "dlrm", "mmoe")),
        *("classify bert", "mrc bert", "translate transformer", "classify ernie_doc"),
        "embed bert",
        "tag bert",
    ],
    "source": ["file", "synth", "pipe", "kafka", "s3"],
    "format": ["jsonl", "csv", "slot", "avro", "parquet", "conll"],
    "feature": [
        *("number category", "number", "category", "number category named_label"),
        *("number category stateful", "number category stateful delayed rate"),
    ],
    "optimizer": ["adagrad adam", "sgd", "ftrl"],
    "device": ["cpu", "cuda"],
    "launcher": ["none", "pipeline", "endpoints", "mpi"],
}
USUAL = {name: words[0] for name, words in DIMENSIONS.items()}
ONLY_FOR_CLICKS = ["source", "format", "feature"]
ONLY_FOR_TRAINING = ["optimizer", "launcher"]

# What a facet depends on, if that is not the dimension of its name.
DEPENDS = {
    "task": ["network"],
    "model": ["network"],
    "job": ["launcher"],
    "role": ["launcher", "dist.mode"],
    "shard": ["launcher", "data.shard"],
    "dist.mode": ["launcher", "dist.mode"],
}
# The words that are tried for a key. Any other is tried as unset, and as SET.
WORDS = {
    "job.device": ["auto", "cpu"],
    "data.format": ["auto", "tsv"],
    "data.shard": ["auto", "rows", "splits"],
    "model.memory": ["auto", "0"],
    "embed.loss": ["auto", "mse"],
    "kafka.stop": ["never", "end"],
    "dist.mode": ["sync", "half_async", "geo", "downpour"],
}
SET = "set"


@dataclass(frozen=True)
class Key:
    name: str
    type: str
    default: str
    rule: str
    scope: str

    @property
    def clauses(self):
        return [list(map(parse_term, clause.split("|"))) for clause in self.scope.split()]


@dataclass(frozen=True)
class Term:
    name: str
    is_negated: bool
    words: tuple[str, ...]

    def holds(self, job):
        if not self.words:
            return (job.get(self.name) == SET) != self.is_negated
        return any((word in self.words) != self.is_negated for word in facts(job, self.name))


def parse_term(text):
    name, _, words = text.replace("!", "").partition("=")
    return Term(name, "!" in text, tuple(words.split(",")) if words else ())


def read_keys():
    table = (ROOT / "pipeline/config/keys.def").read_text()
    macros = dict(re.findall(r"^#define (\w+) (.*)", table, re.M))
    choices = (ROOT / "pipeline/config/choices.h").read_text().replace("\\\n", "")
    for name, entries in re.findall(r"^#define (\w+_CHOICES)\(X\)(.*)", choices, re.M):
        entries = re.sub(r"(\w+_CHOICES)\(X\)", lambda nested: macros[nested[1]], entries)
        macros[name] = '"' + " ".join(re.findall(r'"(.*?)"', entries)) + '"'

    def expand(text):
        pieces = re.findall(r'"(.*?)"|(\w+)', text)
        return "".join(expand(macros.get(name, "")) if name else own for own, name in pieces)

    keys = {}
    for kind, line in re.findall(r"^(KEY|CHOICE)\((.*)\)$", table, re.M):
        section, name, type, *texts = re.findall(r'(?:"(?:\\.|[^"])*"|[^,"])+', line)[:6]
        name = f"{section}.{name.strip()}"
        keys[name] = Key(name, type.strip() if kind == "KEY" else kind, *map(expand, texts))
    return keys


def has_servers(job):
    return job.get("dist.mode", "sync") != "sync" or job["launcher"] == "endpoints"


def facts(job, name):
    """The words that a facet or a key has in this job."""
    if name in WORDS:
        return [job.get(name, WORDS[name][0])]
    derived = {
        "task": job["network"].split()[0],
        "model": job["network"].split()[1],
        "source": "http" if job["command"] == "serve" else job["source"].replace("s3", "file s3"),
        "job": "local" if job["launcher"] == "none" else "distributed",
        "role": "trainer server" if has_servers(job) else "trainer",
        "shard": "splits" if job.get("data.shard") == "splits" else "rows",
    }
    return (job | derived)[name].split()


def is_possible(job):
    is_for_clicks, trains = job["network"].startswith("ctr"), job["command"] == "train"
    fixed = ONLY_FOR_CLICKS * (not is_for_clicks) + ONLY_FOR_TRAINING * (not trains)
    if job["format"] == "conll":
        fixed.remove("format")
    if any(job[name] != USUAL[name] for name in fixed):
        return False
    if job.get("data.format") == "tsv" and job["format"] != "csv":
        return False
    if job["command"] == "serve" and job["format"] == "avro":
        return False
    if job.get("dist.mode") == "downpour" and not is_for_clicks:
        return False
    return job["launcher"] != "none" or not has_servers(job)


def jobs_for(key):
    """Every possible job that differs from the usual one only in what the key's scope names. Those
    that differ least come first."""
    terms = [term for clause in key.clauses for term in clause]
    names = [name for term in terms for name in DEPENDS.get(term.name, [term.name])]
    options = {name: DIMENSIONS.get(name) or WORDS.get(name) or ["", SET] for name in names}
    combinations = sorted(
        itertools.product(*map(enumerate, options.values())),
        key=lambda chosen: sum(index > 0 for index, _ in chosen),
    )
    jobs = [
        USUAL | {name: word for name, (index, word) in zip(options, chosen, strict=True) if index}
        for chosen in combinations
    ]
    jobs = [job | {"network": "tag bert"} if job["format"] == "conll" else job for job in jobs]
    return list(filter(is_possible, jobs))


def failing_clauses(key, job):
    return [clause for clause in key.clauses if not any(term.holds(job) for term in clause)]


def jobs_inside(key):
    """For each term, a job within the scope that relies on it as far as one can."""
    inside = [job for job in jobs_for(key) if not failing_clauses(key, job)]
    chosen = [inside[0]]
    for clause in key.clauses:
        for term in clause:
            job = min(
                (job for job in inside if term.holds(job)),
                key=lambda job: sum(other.holds(job) for other in clause),
            )
            chosen += [job] * (job not in chosen)
    return chosen


def jobs_outside(key):
    """Each clause with a job in which it is the first to fail, and as few others fail as can."""
    failures = [(failing_clauses(key, job), job) for job in jobs_for(key)]
    for clause in key.clauses:
        candidates = [(len(failing), job) for failing, job in failures if failing[:1] == [clause]]
        assert candidates, f"no job tests {clause} of {key.name}"
        yield clause, min(candidates, key=lambda candidate: candidate[0])[1]


def needs_arrow(key):
    """Whether any of the key's jobs needs the Arrow plugin."""
    jobs = [*jobs_inside(key), *(outside for _, outside in jobs_outside(key))]
    words = {key.name, *(word for job in jobs for word in (*job, *job.values()))}
    return bool(words & {"s3", "parquet", "publish.to"})
