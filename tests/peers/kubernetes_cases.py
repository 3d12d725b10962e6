"""deploy/kubernetes on a real control plane. test_kubernetes.py runs these in a network of their own."""

import itertools
import json
import re
import secrets
import shutil
from pathlib import Path

import numpy as np
import pytest

import opmesh
from opmesh import Dataset
from tests.support.errors import fails
from tests.support.isolation import only_isolated
from tests.support.kubernetes import ControlPlane, Nodes
from tests.support.processes import wait_until

pytestmark = [only_isolated, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
BASE = ROOT / "deploy/kubernetes"
TOKEN = secrets.token_hex()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control")) as cluster:
        cluster.bring_up()
        cluster.kubectl("create", "namespace", "opmesh")
        modes = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        cluster.kubectl("label", "namespace", "opmesh", *modes)
        cluster.kubectl("apply", "--kustomize", BASE)
        assert "data" not in cluster.get("secret", "opmesh-token")
        cluster.kubectl("patch", "secret", "opmesh-token", "--patch", json.dumps({"stringData": {"token": TOKEN}}))
        cluster.kubectl("apply", "--kustomize", BASE)  # Which must leave the token alone.
        cluster.kubectl("scale", "statefulset", "opmesh-ps", "--replicas=2")
        wait_until(lambda: len(cluster.get("pods")) == 5, 180)  # The second worker is the autoscaler's.
        yield cluster


def selected(cluster, labels):
    return cluster.get("pods", "--selector", ",".join(map("=".join, labels.items())))


def test_pods_are_admitted_where_unrestricted_ones_are_not(cluster):
    assert "violates PodSecurity" in cluster.kubectl("run", "plain", "--image=opmesh", check=False).stderr
    workers = selected(cluster, cluster.get("poddisruptionbudget", "opmesh-worker")["spec"]["selector"]["matchLabels"])
    stateful = selected(cluster, cluster.get("service", "opmesh-ps")["spec"]["selector"])
    assert len(workers) == len(stateful) == 2
    for pod in (*workers, *stateful):
        grace = re.search(r"--grace=(\d+)", " ".join(pod["spec"]["containers"][0]["args"]))[1]
        assert int(grace) < pod["spec"]["terminationGracePeriodSeconds"]


def test_overlay_in_the_manual_is_accepted(cluster, tmp_path):
    shutil.copytree(BASE, tmp_path / "deploy/kubernetes")
    (overlay := tmp_path / "mine").mkdir()
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    (overlay / "kustomization.yaml").write_text(text)
    applied = json.loads(cluster.kubectl("apply", "--kustomize", overlay, "--dry-run=server", "--output=json").stdout)
    pods = [item["spec"]["template"]["spec"] for item in applied["items"] if "template" in item.get("spec", {})]
    assert [pod["containers"][0]["image"].startswith("registry.example.com/") for pod in pods] == [True] * 3
    assert sum("persistentVolumeClaim" in volume for pod in pods for volume in pod["volumes"]) == 2


def test_commands_ports_and_probes_of_the_pods_make_a_cluster(cluster, tmp_path):
    service = cluster.get("service", "opmesh-coordinator")
    (coordinator,) = selected(cluster, service["spec"]["selector"])
    (port,) = service["spec"]["ports"]
    ports = {each["name"]: each["containerPort"] for each in coordinator["spec"]["containers"][0]["ports"]}
    assert ports[port["targetPort"]] == port["port"]  # So the Service's name can stand for the pod's address.
    ps = cluster.get("pod", "opmesh-ps-1")
    worker = selected(cluster, {"app.kubernetes.io/component": "worker"})[0]

    with Nodes(cluster, tmp_path) as nodes:
        (nodes.volume("data") / "lines.txt").write_text("one\ntwo\n")
        nodes.publish(service, coordinator)
        drained, _ = nodes.run(worker), nodes.run(ps)
        for pod in (worker, ps):
            wait_until(lambda pod=pod: nodes.passes(pod, "startup"), 120)
            assert nodes.passes(pod, "liveness") and not nodes.passes(pod, "readiness")
        nodes.run(coordinator)
        for pod, probe in itertools.product((coordinator, worker, ps), ("startup", "liveness", "readiness")):
            wait_until(lambda pod=pod, probe=probe: nodes.passes(pod, probe), 120)

        address = f"opmesh-coordinator:{port['port']}"
        with fails("UNAUTHENTICATED"):
            opmesh.connect(address, timeout=60)
        with opmesh.connect(address, token=TOKEN, timeout=60) as client:
            assert {each.name: each.address for each in client.workers()} == {
                "/job:ps/replica:0/task:1": f"{nodes.address_of(ps)}:7470",
                "/job:worker/replica:0/task:0": f"{nodes.address_of(worker)}:7470",
            }
            assert list(client.iterate(Dataset.text_lines("lines.txt"))) == [b"one", b"two"]
            stream = client.iterate(Dataset.range(20_000_000).filter(lambda x: x % 2 == 0).batch(100_000))
            first = next(stream)
            drained.terminate()
            assert drained.wait(worker["spec"]["terminationGracePeriodSeconds"]) == 0
            np.testing.assert_array_equal(np.concatenate([first, *stream]), np.arange(0, 20_000_000, 2))
