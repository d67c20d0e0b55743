"""The manual's links, paths, keys and index are correct."""

import re
import subprocess

import pytest
from program import BUILD, ROOT, run

pytestmark = pytest.mark.manual

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_keys_is_current():
    tables = subprocess.run([BUILD / "describe-keys"], capture_output=True, text=True, check=True)
    assert (ROOT / "docs/config.md").read_text().endswith(tables.stdout), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_paths_and_keys_of_a_page_exist(page):
    text, keys = page.read_text(), run("--help").stdout
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for path in re.findall(
        r"`((?:conf|dist|kernels|pipeline|readers|tests|tools|trainer)/[\w./-]*)`", text
    ):
        assert (ROOT / path).exists(), path
    for section, key in re.findall(
        r"`(job|data|eval|answer|train|kafka|registry|publish|serve|dist|downpour)\.(\w+)[` ]", text
    ):
        assert f"  {key} = " in keys.split(f"\n[{section}]\n")[1].split("\n[")[0], key


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text())
    pages = [page.name for page in (ROOT / "docs").glob("*.md") if page.name != "README.md"]
    assert sorted(listed) == sorted(pages)
