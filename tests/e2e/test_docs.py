"""The manual against the program."""

import re
import subprocess

import pytest
from program import BUILD, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_keys_is_current():
    tables = subprocess.run([BUILD / "describe-keys"], capture_output=True, text=True, check=True)
    assert (ROOT / "docs/config.md").read_text().endswith(tables.stdout), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_paths_and_keys_exist(page):
    text, keys = page.read_text(), run("--help").stdout
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for path in re.findall(
        r"`((?:conf|dist|kernels|pipeline|readers|tests|tools|trainer)/[\w./-]*)`", text
    ):
        assert (ROOT / path).exists(), path
    for section, key in re.findall(
        r"`(job|data|eval|answer|train|kafka|publish|serve|dist|downpour)\.(\w+)[` ]", text
    ):
        assert f"  {key} = " in keys.split(f"\n[{section}]\n")[1].split("\n[")[0], key
