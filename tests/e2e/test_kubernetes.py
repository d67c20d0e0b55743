"""The pods of deploy/distributed.yaml, without Kubernetes. Each pod is a process in a network
namespace of its own, and a hosts file stands in for the cluster's DNS."""

import os
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from launchers import hold_namespaces, inside
from program import ROOT, Running, checkpoints, clicks, job, summary, write

pytestmark = pytest.mark.distributed

MANIFESTS = {
    manifest["kind"]: manifest
    for manifest in yaml.safe_load_all((ROOT / "deploy/distributed.yaml").read_text())
}
JOB = MANIFESTS["Job"]["spec"]
CONFIG = MANIFESTS["ConfigMap"]["data"]["job.conf"]
PODS = range(JOB["completions"])
NAMES = [
    f"{MANIFESTS['Job']['metadata']['name']}-{index}.{JOB['template']['spec']['subdomain']}"
    for index in PODS
]


class Cluster:
    """A bridge, and a name service that knows only what has been published."""

    def __init__(self, stack):
        self.stack, self.addresses, self.count = stack, {}, 0
        write("hosts", "")
        write("nsswitch.conf", "hosts: files\n")
        self.node = hold_namespaces(stack, "unshare", "-rnm")
        mounts = (f"mount --bind $PWD/{name} /etc/{name}" for name in ("hosts", "nsswitch.conf"))
        self.configure(self.node, *mounts, "ip link add name pods up type bridge")

    def configure(self, holder, *commands):
        script = " && ".join(commands).replace("$PWD", os.getcwd())
        if subprocess.run([*inside(holder), "-m", "sh", "-c", script]).returncode:
            pytest.skip("there are no bridges, virtual links or bind mounts")

    def start(self, name, arguments):
        """Starts a pod at a new address, which is not yet published."""
        self.count += 1
        pod = hold_namespaces(self.stack, *inside(self.node), "-m", "unshare", "-n")
        link = f"name pod{self.count} up master pods type veth peer name eth0 netns {pod.pid}"
        self.configure(self.node, f"ip link add {link}")
        self.addresses[name] = f"10.0.0.{self.count}"
        self.configure(pod, f"ip addr add 10.0.0.{self.count}/24 dev eth0", "ip link set eth0 up")
        launcher = [*inside(pod), "-m", f"--wd={os.getcwd()}"]
        return self.stack.enter_context(Running(*arguments, launcher=launcher))

    def publish(self):
        write("hosts", "".join(f"{at} {name}\n" for name, at in self.addresses.items()))


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield Cluster(stack)


def relative(text):
    """Moves the container's volumes into the working directory."""
    return re.sub(r"(^|= )/(?=work|key|config)", r"\1", text)


def start_pods(network, *settings):
    (container,) = JOB["template"]["spec"]["containers"]
    (variable,) = container["env"]
    arguments = [relative(argument) for argument in container["args"]]
    pods = []
    for index, name in enumerate(NAMES):
        own = [argument.replace(f"$({variable['name']})", str(index)) for argument in arguments]
        pods.append(network.start(name, [*own, "job.threads=1", "job.device=cpu", *settings]))
    return pods


def test_the_manifests_refer_to_one_another():
    service, template = MANIFESTS["Service"], JOB["template"]
    assert service["spec"]["clusterIP"] == "None" and service["spec"]["publishNotReadyAddresses"]
    assert service["metadata"]["name"] == template["spec"]["subdomain"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert JOB["parallelism"] == JOB["completions"]
    assert f"endpoints = {','.join(f'{name}:6000' for name in NAMES)}\n" in CONFIG
    volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
    claim = MANIFESTS["PersistentVolumeClaim"]["metadata"]["name"]
    assert volumes["work"]["persistentVolumeClaim"]["claimName"] == claim
    assert volumes["config"]["configMap"]["name"] == MANIFESTS["ConfigMap"]["metadata"]["name"]


@pytest.mark.no_asan
def test_pods_wait_for_their_names_and_resume_at_new_addresses_after_an_eviction(network):
    write("config/job.conf", relative(CONFIG))
    write("key/key", os.urandom(32))
    for part in PODS:
        write(f"work/logs/{part}.tsv", clicks(500, "--seed", part))
    small = "train.batch_size=64", "model.type=linear"
    pods = start_pods(network, *small, "train.epochs=1000000", "train.log_every=5")
    for pod in pods:
        pod.says("waiting to listen on .*, whose name does not resolve")
    network.publish()
    pods[0].says(r"step 5\b")
    pods[2].stop()
    for pod in pods:
        pod.ends(128 + signal.SIGTERM)

    epochs = summary("work/clicks")["examples"] // 2000 + 2
    assert checkpoints("work/clicks")
    pods = start_pods(network, *small, f"train.epochs={epochs}")
    for pod in pods:
        pod.says("waiting to listen on .*, whose name is not this machine's")
    network.publish()
    for pod in pods:
        pod.ends(0)
    assert summary("work/clicks")["examples"] == epochs * 2000


def test_a_name_that_never_resolves_is_reported_after_the_timeout(network):
    flags = "--endpoints", "nowhere:6000,other:6000", "--trainer_id", 0, "dist.insecure=true"
    pod = network.start("nowhere", [*job("dist.connect_timeout=0.3s"), *flags])
    pod.ends(1)
    assert "nowhere:6000: after dist.connect_timeout, its name does not resolve" in pod.log
    assert not Path("out").exists()
