"""A real Kubernetes control plane, and a stand-in for the nodes that it lacks. Both need a network of their own."""

import json
import os
import re
import secrets
import subprocess
import sys
from base64 import b64decode
from contextlib import ExitStack

import grpc
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.chaos.network import Bridge
from tests.support.processes import wait_until

_CONTROLLERS = "serviceaccount,deployment,replicaset,statefulset,horizontalpodautoscaling"


class _Processes(ExitStack):
    def start(self, command, **options):
        process = self.enter_context(subprocess.Popen(command, **options))
        self.callback(process.kill)
        return process


class ControlPlane(_Processes):
    def __init__(self, folder):
        super().__init__()
        self._folder, authority, token = folder, trustme.CA(), secrets.token_hex()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.private_key_pem.write_to_path(folder / "accounts.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "tokens.csv").write_text(f"{token},admin,0,system:masters\n")
        cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "ca.pem"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "opmesh"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))

    def bring_up(self):
        self._run("etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379")
        self._run(
            "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.1"
            " --tls-cert-file=server.pem --tls-private-key-file=server.pem --token-auth-file=tokens.csv"
            " --service-account-key-file=accounts.pem --service-account-signing-key-file=accounts.pem"
            " --service-account-issuer=test --service-cluster-ip-range=198.51.100.0/24 --cert-dir=."
        )
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False).stdout == "ok", 300)
        self._run(
            f"kube-controller-manager --kubeconfig=config --controllers={_CONTROLLERS} --leader-elect=false"
            " --secure-port=0 --horizontal-pod-autoscaler-sync-period=1s"
        )

    def kubectl(self, *arguments, check=True):
        command = ["kubectl", "--kubeconfig=config", "--cache-dir=cache", "--warnings-as-errors", *arguments]
        result = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", "--output=json", *arguments).stdout)
        return found.get("items", found)

    def _run(self, command):
        with (self._folder / f"{command.split()[0]}.log").open("w") as log:
            self.start(command.split(), cwd=self._folder, stdout=log, stderr=log)


class Nodes(_Processes):
    """Does for a pod what a kubelet would, but with a network namespace and a process in place of a container."""

    def __init__(self, control_plane, folder):
        super().__init__()
        self._control_plane, self._folder, self._network, self._hosts = control_plane, folder, Bridge(), {}

    def address_of(self, pod):
        return self._host_of(pod)[1].removesuffix(":0")

    def publish(self, service, pod):
        (hosts := self._folder / "hosts").write_text(f"{self.address_of(pod)} {service['metadata']['name']}\n")
        subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)

    def volume(self, name):
        (folder := self._folder / name).mkdir(exist_ok=True)
        return folder

    def run(self, pod):
        (container,) = pod["spec"]["containers"]
        mounts = {mount["mountPath"]: self.volume(mount["name"]) for mount in container["volumeMounts"]}

        def mounted(text):
            return re.sub(r"(?:^|(?<==))/\w+", lambda path: str(mounts[path[0]]), text)

        variables = {each["name"]: self._value(each, pod) for each in container["env"]}
        arguments = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], word) for word in container["args"]]
        command = [*self._host_of(pod)[0], sys.executable, "-m", "opmesh_server", *map(mounted, arguments)]
        return self.start(command, env=os.environ | {name: mounted(value) for name, value in variables.items()})

    def passes(self, pod, probe):
        settings = pod["spec"]["containers"][0][f"{probe}Probe"]
        with grpc.insecure_channel(
            f"{self.address_of(pod)}:{settings['grpc']['port']}", [("grpc.enable_http_proxy", 0)]
        ) as channel:
            try:
                request = HealthCheckRequest(service=settings["grpc"]["service"])
                return HealthStub(channel).Check(request, 60).status == HealthCheckResponse.SERVING
            except grpc.RpcError:
                return False

    def _host_of(self, pod):
        if (name := pod["metadata"]["name"]) not in self._hosts:
            self._hosts[name] = self._network.add_host(len(self._hosts))
        return self._hosts[name]

    def _value(self, variable, pod):
        match variable.get("valueFrom"):
            case None:
                return variable["value"]
            case {"secretKeyRef": {"name": name, "key": key}}:
                return b64decode(self._control_plane.get("secret", name)["data"][key]).decode()
            case {"resourceFieldRef": {"resource": "requests.cpu"}}:
                return pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            case {"fieldRef": {"fieldPath": "status.podIP"}}:
                return self.address_of(pod)
            case {"fieldRef": {"fieldPath": path}}:
                return pod["metadata"]["labels"][re.fullmatch(r"metadata\.labels\['(.*)'\]", path)[1]]
        raise NotImplementedError(variable)
