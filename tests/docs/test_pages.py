"""What the manual names must exist."""

import re

import pytest

from opmesh_server.monitoring.activity import Activity
from opmesh_server.monitoring.metrics import registry_of
from tests.support.docs import PAGES, ROOT, text_of
from tools import ops_page


def anchors(path):
    headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r'(?:\]\(|src=")([^)"#:]*)(?:#([^)]*))?[)"]', text_of(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in text_of("README.md")] == []


def test_make_has_the_targets():
    named = {target for page in PAGES for target in re.findall(r"(?:^|`)make ([a-z-]+)", text_of(page), re.MULTILINE)}
    assert named - set(re.findall(r"^([a-z-]+):", text_of("Makefile"), re.MULTILINE)) == set()


def test_the_architecture_names_real_files_and_every_folder():
    text, server = text_of("docs/architecture.md"), ROOT / "server/opmesh_server"
    named = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert [
        path for path in named if not any((top / path).exists() for top in (ROOT, ROOT / "client/opmesh", server))
    ] == []
    assert {f"{package.parent.name}/" for package in server.glob("*/__init__.py")} <= set(named)


def test_every_metric_is_described():
    served = {metric.name for metric in registry_of(Activity()).collect() if metric.name.startswith("opmesh_")}
    assert set(re.findall(r"`(opmesh_\w+?)(?:_total)?`", text_of("docs/monitoring.md"))) == served


def test_the_op_reference_is_fresh():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.page(), "docs/ops.md is stale: run make ops-page"
