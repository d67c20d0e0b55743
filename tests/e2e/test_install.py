"""What `make install` and `make deb` put in place, used away from the checkout."""

import re
import subprocess
from pathlib import Path

import pytest
from emulation import ON_CUDA, needs_emulator
from program import BUILD, PIPELINE, ROOT, run

pytestmark = [
    pytest.mark.packaging,
    pytest.mark.skipif(BUILD != ROOT / "build", reason="only the plain build is installed"),
]


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_staged_install_runs_its_configs_from_any_folder():
    stage = Path("a stage").resolve()
    output("make", "-s", "-C", ROOT, "install", f"DESTDIR={stage}", "PREFIX=/opt/p")
    prefix = stage / "opt/p"
    assert all(path.is_relative_to(prefix) for path in stage.rglob("*") if path.is_file())
    assert "prefix=/opt/p\n" in (prefix / "lib/pkgconfig/pipeline.pc").read_text()
    assert (prefix / "share/doc/pipeline/README.md").exists()
    assert (prefix / "share/pipeline/openapi.json").exists()
    assert (prefix / "share/man/man1/pipeline.1").exists()
    assert (prefix / "share/bash-completion/completions/pipeline").exists()
    program = prefix / "bin/pipeline"
    assert output(program, "--version") == run("--version").stdout.replace(
        str(BUILD.parent / "lib"), str(prefix / "lib")
    )
    output(program, "-c", "conf/ctr.conf", "data.train=synth:500", "data.test=")
    assert Path("out/ctr/model/model.json").exists()

    Path("conf").mkdir()
    Path("conf/ctr.conf").write_text("[job]\nmine = 1\n")
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        output(program, "-c", "conf/ctr.conf")
    assert "mine" in refusal.value.stderr


@pytest.mark.slow
@pytest.mark.sample
def test_the_package_needs_what_the_program_links_to_and_no_more():
    output("make", "-s", "-C", ROOT, "deb")
    (package,) = BUILD.glob(f"pipeline_{run('--version').stdout.split()[1].rstrip(',')}_*.deb")
    depends = re.findall(r"(?:^|, )([^ ,\n]+)", output("dpkg-deb", "--field", package, "Depends"))
    linked = re.findall(r"NEEDED +(\S+)", output("objdump", "-p", PIPELINE))
    holders = output("dpkg-query", "--search", *(f"/*-linux-gnu/{name}" for name in linked))
    assert set(depends) == set(re.findall(r"^[^:]+", holders, re.MULTILINE))
    assert "./usr/bin/pipeline\n" in output("dpkg-deb", "--contents", package)


@needs_emulator
def test_version_lists_the_available_devices_and_backends():
    found = run("--version", *ON_CUDA).stdout
    assert re.search(r"device +cpu \(.*\ndevice +cuda", found) and "backend  ps\n" in found
    assert ("backend  mpi\n" in found) == (BUILD / "pipeline-mpi.so").exists()
    assert "no cuda: " in run("--version", *ON_CUDA, env={"EMULATOR_MEMORY": "0"}).stdout


def test_the_man_page_has_every_command_and_flag():
    page = (ROOT / "tools/install/pipeline.1").read_text().replace("\\-", "-")
    usage = run("--help").stdout.split("\n\n")[0]
    names = re.findall(r"^pipeline (\S+)", usage, re.MULTILINE) + re.findall(r"--\w+", usage)
    assert [name for name in names if name not in page] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("in", "init inspect"),
        ("-c job.conf --fr", "--fresh --from"),
        ("eval model --i", "--importance"),
        ("-c job.conf train.max_s", "train.max_steps="),
        ("-c job.conf job.device=c", "cpu cuda"),
        ("-c job.", ""),
    ],
)
def test_bash_completion_offers_commands_flags_keys_and_choices(typed, offered):
    script = """source "$0"; COMP_LINE="pipeline $2"; COMP_POINT=${#COMP_LINE}
        COMP_WORDS=($COMP_LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _pipeline "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    completion = ROOT / "tools/install/completion.bash"
    assert output("bash", "-c", script, completion, PIPELINE, typed) == f"{offered}\n"
