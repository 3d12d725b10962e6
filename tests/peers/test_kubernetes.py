import shutil
from pathlib import Path

import pytest

from tests.support.isolation import run_isolated

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


@pytest.mark.timeout(1200)
@pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)}: see .ci/run")
def test_manifests_on_a_real_control_plane():
    run_isolated(Path(__file__).with_name("kubernetes_cases.py"))
