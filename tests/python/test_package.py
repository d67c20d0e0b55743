"""The package installs in each documented way, and its example and types are right."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pipeline_ml
import pytest
from program import BUILD, CTR, ROOT, write
from python_jobs import python

PACKAGE = ROOT / "bindings/python"
unsanitized = pytest.mark.skipif(BUILD != ROOT / "build", reason="it repeats the plain build's run")


def call(*command, status=0, env=None):
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_installed_package_does_not_refer_to_the_checkout():
    folder = Path(pipeline_ml.__file__).parent
    assert not folder.is_relative_to(ROOT)
    assert not re.search("RPATH|RUNPATH", call("readelf", "-d", folder / "libpipeline_ml.so"))
    exported = call(
        "nm", "-D", "--defined-only", "--format=just-symbols", folder / "libpipeline_ml.so"
    )
    assert all(
        re.match("runner_|calls?_|request_|strings_copy|__", name) for name in exported.split()
    )


@unsanitized
def test_the_example_learns_and_the_manuals_code_runs():
    manual = "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    )
    printed = python((PACKAGE / "example.py").read_text() + manual).stdout
    assert float(re.match(r"test AUC (\S+)", printed)[1]) > 0.7 and "probability" in printed


@unsanitized
def test_mypy_sees_the_types():
    """--warn-unused-ignores makes it an error if the wrong call is accepted."""
    script = """\
import pipeline_ml, polars
steps: int = pipeline_ml.train({"job": {}}, [polars.DataFrame(), "a.csv"])["steps"]
task: str = pipeline_ml.load("out", {"job.threads": 1}, log=print).task
pipeline_ml.load("out").predict(3)  # type: ignore[arg-type]
"""
    cache = BUILD / "python/mypy"
    call(sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, write("use.py", script))


@unsanitized
def test_a_missing_system_package_is_named_when_building():
    write("headers/zmq.h", "#error not installed\n")
    build = sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", PACKAGE
    printed = call(*build, status=1, env={"CPPFLAGS": f"-I{Path.cwd()}/headers"})
    assert "sudo apt-get install libzmq3-dev\n" in printed


@unsanitized
def test_a_missing_system_library_is_named_on_import():
    zipfile.ZipFile(os.environ["WHEEL"]).extractall()
    library = Path("pipeline_ml/libpipeline_ml.so")
    library.write_bytes(library.read_bytes().replace(b"librdkafka.so.1", b"librdkafka.so.0"))
    printed = call(sys.executable, "-c", "import pipeline_ml", status=1)
    assert re.search(
        r"ImportError: .*librdkafka.so.0(.|\n)*apt-get install .*librdkafka-dev", printed
    )


@pytest.mark.slow
@pytest.mark.parametrize("way", ["checkout", "git", "sdist", "wheel"])
def test_a_new_environment_installs_it_and_works_with_the_checkout_gone(way):
    """It installs the last commit, compiles from nothing, and downloads the dependencies."""
    call("git", "clone", "-q", ROOT, "clone")
    venv.create("venv", with_pip=True)
    source = "clone/bindings/python"
    if way == "git":
        source = f"git+file://{Path.cwd()}/clone#subdirectory=bindings/python"
    elif way == "wheel":
        source = os.environ["WHEEL"]
    elif way == "sdist":
        call("env", "-C", source, sys.executable, "-m", "hatchling", "build", "-t", "sdist")
        source = shutil.move(*Path(source).glob("dist/*"), ".")
        shutil.rmtree("clone")
    call("venv/bin/pip", "install", source, env={"MAKEFLAGS": ""})
    if way == "checkout":
        assert call("git", "-C", "clone", "status", "--porcelain") == ""
    shutil.rmtree("clone", ignore_errors=True)
    script = """
        import sys, pipeline_ml
        pipeline_ml.train(sys.argv[1], "synth:1000", test="synth:10")
        print(len(pipeline_ml.load("out/ctr").predict("synth:7")))
        """
    assert python(script, CTR, interpreter="venv/bin/python").stdout == "7\n"
