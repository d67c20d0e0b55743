"""Every name that scripts and programs rely on is still there. Each list is read from the release.
The keys of summary.json and metrics.jsonl are compared in test_jobs.py."""

import re
import subprocess

import jobs
from builds import TODAY, request
from outputs import assert_kept
from program import BUILD, wait_for, write

from tools.kafka.cluster import Cluster


def keys_of(build):
    """Each key in --help, with its default, its choices, and the defaults of particular tasks."""
    keys = {}
    for section, body in re.findall(r"^\[(\w+)\]\n((?:  .*\n)*)", build.run("--help"), re.M):
        for name, default, text in re.findall(r"^  (\w+) = ?(.*)\n((?:   .*\n)*)", body, re.M):
            choices = re.search(r"One of: (.*?)\.(?:\s|$)", text)
            by_task = re.findall(r"The default is (\S+) for (.*?)\.(?:\s|$)", text)
            keys[f"{section}.{name}"] = {
                "default": default,
                "choices": dict.fromkeys(choices[1].split() if choices else []),
                "defaults": {
                    task: value for value, tasks in by_task for task in re.split(", | and ", tasks)
                },
            }
    return keys


def test_config_keys_keep_their_defaults_and_choices(release):
    keys = keys_of(release)
    assert len(keys) == len(re.findall(r"^  \w+ =", release.run("--help"), re.M))
    assert "mrc" in keys["job.task"]["choices"] and "mrc" in keys["model.type"]["defaults"]
    del keys["answer.bleu_tokenizer"]["default"]  # auto, which is still 13a for texts with spaces
    assert_kept(keys, keys_of(TODAY), "the keys in --help")


def test_every_default_and_choice_is_accepted(release):
    """--version parses the settings and does nothing with them. The Nth run has each key's Nth
    value."""
    values = {key: [about["default"], *about["choices"]] for key, about in keys_of(release).items()}
    for turn in range(max(map(len, values.values()))):
        settings = [f"{key}={each[turn]}" for key, each in values.items() if turn < len(each)]
        release.run("--version", *settings)
        TODAY.run("--version", *settings)


def commands_of(build):
    """The flags in each command's synopsis, and whether each takes a value. Training is ""."""
    commands = {}
    for synopsis in re.findall(r"^pipeline (.*(?:\n    \[.*)*)", build.run("--help"), re.M):
        name = "" if synopsis.startswith("-c") else synopsis.split()[0]
        flags = re.findall(r"(?<![\w-])(--?[a-z_]+)( [A-Za-z])?", synopsis.removeprefix(name))
        commands[name] = {flag: bool(value) for flag, value in flags}
    return commands


def test_commands_keep_their_flags(release):
    commands = commands_of(release)
    assert commands[""]["--trainer_id"] and not commands[""]["--fresh"]
    assert_kept(commands, commands_of(TODAY), "the commands in --help")


def test_every_flag_is_accepted(release):
    """The parser stops at the first unknown flag, which must be the one that comes last."""
    for name, flags in commands_of(release).items():
        words = name.split()
        for flag, takes_value in flags.items():
            words += [flag, "1"] if takes_value else [flag]
        for build in release, TODAY:
            result = build.attempt(*words, "--no-such-flag")
            assert result.returncode == 2 and "--no-such-flag" in result.stderr, result.stderr


def metrics_of(address):
    """Each metric's type, and its samples with their labels."""
    page = request(address, "GET", "/metrics").text
    metrics = {
        name: {"type": kind} for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", page, re.M)
    }
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", page, re.M):
        metrics.setdefault(name, {})[labels] = None  # a histogram's samples have longer names
    return metrics


def routes_of(release_address):
    """The reply to an unknown path lists the known ones."""
    routes = re.findall(r"/\w+", request(release_address, "GET", "/no-such-route").text)
    assert "/metrics" in routes
    return routes


def statuses_of(address, routes):
    methods = "GET", "HEAD", "POST"
    return {route: {m: request(address, m, route).status for m in methods} for route in routes}


def assert_same_server(release, start, is_ready=lambda page: True):
    """`start` takes a build, and gives a context that yields the server's address."""
    found, routes = [], None
    for build in release, TODAY:
        with start(build) as address:
            wait_for(lambda at=address: is_ready(request(at, "GET", "/metrics").text), pause=0.02)
            routes = routes or [*routes_of(address), "/no-such-route"]
            found.append({"metrics": metrics_of(address), "routes": statuses_of(address, routes)})
    assert_kept(*found, "the server")


def test_serve_keeps_its_routes_and_metrics(release):
    release.run("-c", release.configs / "ctr.conf", "data.train=synth:9", "data.test=")
    assert_same_server(release, lambda build: build.serving("out/ctr"))


def monitored(build, job, cluster=None, **settings):
    settings |= {"job.metrics_listen": "127.0.0.1:0", "train.save_every": "1h"}
    return build.listening(*job.arguments(cluster, **settings), "--fresh")


def test_a_live_join_keeps_its_routes_and_metrics(release):
    """It has every metric of a click job, and those of Kafka and of the join."""
    jobs.write_inputs(release)

    def is_ready(page):
        return page.count("kafka_lag{") == 6 and "unseen_id_rate{" in page

    with Cluster(BUILD) as cluster:
        jobs.fill_topics(release, cluster)
        job, live = jobs.SHIPPED["conf/ctr-join.conf"], {"kafka.stop": "never"}
        assert_same_server(release, lambda build: monitored(build, job, cluster, **live), is_ready)


def test_a_text_job_keeps_its_routes_and_metrics(release):
    jobs.write_inputs(release)
    endless = {"train.epochs": "1000000", "train.patience": "", "data.dev": ""}
    assert_same_server(release, lambda build: monitored(build, jobs.SMALL["classify"], **endless))


def exports_of(library):
    """Each exported symbol, and whether it is code or data."""
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return {name: kind for _, kind, name in map(str.split, table.splitlines())}


def test_libraries_keep_their_symbols(release):
    assert_kept(exports_of(release.library), exports_of(TODAY.library), "libpipeline")
    for plugin in release.plugins.glob("*.so"):
        assert_kept(exports_of(plugin), exports_of(TODAY.plugins / plugin.name), plugin.name)


def test_gpu_plugins_keep_their_entry_points(release):
    """The release is built without nvcc, so the names come from its headers. The emulator is built
    from the files of the CUDA and NCCL plugins, and stands for them where there is no nvcc."""
    headers = "".join(path.read_text() for path in release.source.rglob("*.h"))
    entries = set(re.findall(r'#define (?:DEVICE|NCCL)_PLUGIN_ENTRY "(\w+)"', headers))
    assert len(entries) == 2
    plugins = [TODAY.plugins / name for name in ("pipeline-cuda.so", "pipeline-nccl.so")]
    if not all(plugin.exists() for plugin in plugins):
        plugins = [TODAY.plugins / "cuda-emulator.so"]
    assert entries <= {symbol for plugin in plugins for symbol in exports_of(plugin)}


def test_a_program_built_against_the_release_runs_with_todays_library(release):
    """The program is the example in the release's manual."""
    release.run("-c", release.configs / "ctr.conf", "data.train=synth:500", "data.test=")
    rows = write("rows.tsv", release.run("synth", "--rows", 20))
    flags = [f"-I{release.headers}", f"-L{release.library.parent}", "-lpipeline"]
    subprocess.run(["cc", release.source / "docs/score.c", "-o", "score", *flags], check=True)
    scores = subprocess.check_output(
        ["./score", "out/ctr"],
        input=rows.read_text(),
        text=True,
        env={"LD_LIBRARY_PATH": TODAY.library.parent},
    )
    assert scores == release.run("predict", "out/ctr", rows)
