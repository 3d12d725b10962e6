"""Finds and runs the manual's samples."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def samples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def run_samples(codes):
    """In order, as a reader would paste them. A comment after a `print` is what it prints. Returns their names."""
    names = {}
    for code in codes:
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert printed.getvalue().splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
    return names
