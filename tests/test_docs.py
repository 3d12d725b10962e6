"""The samples in the manual that stand on their own are run."""

import re
from pathlib import Path

import pytest

import opmesh
from tools import ops_page

ROOT = Path(__file__).parents[1]
SAMPLES = [
    pytest.param(code, id=f"{page}-{index}")
    for page in ("README.md", "docs/client.md", "docs/block-while.md")
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", SAMPLES)
def test_sample_runs_and_prints_what_its_comments_say(code, client, monkeypatch, capsys):
    monkeypatch.setattr(opmesh, "local", lambda workers=2: opmesh.connect(client.address))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_op_reference_is_fresh():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.page(), "docs/ops.md is stale: run make ops-page"
