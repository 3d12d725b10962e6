import tempfile
from pathlib import Path

import pytest

from tests.support.isolation import run_isolated


@pytest.mark.timeout(1200)
def test_on_two_nodes_of_real_ray():
    with tempfile.TemporaryDirectory() as folder:  # The path of a socket in pytest's own would be too long.
        run_isolated(
            Path(__file__).with_name("ray_cases.py"),
            RAY_TMPDIR=folder,
            RAY_USAGE_STATS_ENABLED="0",
            AWS_EC2_METADATA_DISABLED="true",
        )
