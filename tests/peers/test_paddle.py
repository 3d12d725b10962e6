"""Models exported by live Paddle give its answers."""

import subprocess
from pathlib import Path

import numpy as np

from benchmarks.paddle_workloads import PADDLE_PYTHON


def test_exported_models_give_the_answers_of_paddle(client, tmp_path):
    subprocess.run([PADDLE_PYTHON, Path(__file__).with_name("paddle_cases.py"), tmp_path], check=True)
    folders, differences = sorted(tmp_path.iterdir()), []
    for folder in folders:
        with client.load(folder / "model.pdmodel") as model:
            results = model.run(dict(np.load(folder / "feeds.npz"))).values()
        for at, (got, wanted) in enumerate(zip(results, np.load(folder / "answers.npz").values(), strict=True)):
            try:
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
            except AssertionError as error:
                differences.append(f"{folder.name}, output {at}: {error}")
    assert folders
    assert not differences, "\n".join(differences)
