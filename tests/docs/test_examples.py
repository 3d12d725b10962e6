"""The programs in examples/ run from any folder, with no arguments."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

import opmesh

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def printed_by(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return printed_by


@pytest.fixture
def on_shared_cluster(client, monkeypatch):
    monkeypatch.setattr(opmesh, "local", lambda workers: opmesh.connect(client.address))


def test_clean_logs(run, on_shared_cluster):
    assert run("clean_logs.py") == [
        "2026-03-01T09:00:05\tERROR\tlogin failed user=<email> from <ip>",
        "2026-03-01T09:01:40\tWARN\tdisk 91% full on /var",
        "2026-03-01T09:02:13\tERROR\ttimeout calling <ip> after 30 s",
        "Dropped 5 other lines.",
    ]


def test_tfrecord_batches(run, on_shared_cluster):
    lines = run("tfrecord_batches.py")
    assert lines.pop(2) == "Resuming."
    batches = [re.match(r"ids (\[.*\]), tokens \((\d), (\d)\)", line).groups() for line in lines]
    ids = [json.loads(batch[0]) for batch in batches]
    # In the sample, review `n` has `n % 7` tokens.
    assert sorted(n for batch in ids for n in batch) == [n for n in range(20) if n % 7]
    assert [(int(rows), int(width)) for _, rows, width in batches] == [(len(b), max(n % 7 for n in b)) for b in ids]


def test_split_model(run):
    assert run("split_model.py")[-2:] == ["epoch 5: loss 0.00000", "y = 3.00 x -2.00"]
