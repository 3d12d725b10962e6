"""The samples in the manual that need TensorFlow, PyTorch or JAX, each as a program of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
SAMPLES = [
    pytest.param(code, id=f"{page}-{index}")
    for page in ("tensorflow.md", "pytorch.md")
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", SAMPLES)
def test_sample_runs_and_prints_what_its_comments_say(code):
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
