"""Apache Kafka on loopback, with free ports and a temporary folder.

As a command, it prints the brokers' address, and runs until its standard input ends or it is
stopped. Tests and benchmarks use the class. Maven downloads Kafka into build/kafka on first use."""

import argparse
import base64
import fcntl
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
DOWNLOADS = HERE.parents[1] / "build/kafka"
START_SECONDS = 120

# A short-lived process starts sooner with one compiler and the simplest collector.
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
QUICK_START = "-XX:TieredStopAtLevel=1"


def fetch() -> Path:
    """The folder of the libraries that pom.xml pins."""
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    pom, fetched = HERE / "pom.xml", DOWNLOADS / "fetched.xml"
    with open(DOWNLOADS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not fetched.exists() or fetched.read_bytes() != pom.read_bytes():
            print("Downloading Apache Kafka", file=sys.stderr)
            shutil.rmtree(DOWNLOADS / "lib", ignore_errors=True)
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={DOWNLOADS / 'lib'}"]
            subprocess.run(["mvn", "-q", "-B", "-f", pom, *goal], stdout=sys.stderr, check=True)
            shutil.copy(pom, fetched)
    return DOWNLOADS / "lib"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


class Brokers:
    """A cluster whose nodes, numbered from 1, are brokers and controllers at once.

    Each node has a listener named PLAINTEXT, and those of `listeners`, which maps a name to its
    security protocol. `settings` are added to each node's configuration."""

    def __init__(
        self,
        count: int = 1,
        settings: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
    ) -> None:
        self.java = [*JAVA, "-cp", f"{fetch()}/*"]
        self.nodes = range(1, count + 1)
        self.protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.settings = dict(settings or {})
        ports = iter(free_ports(count * len(self.protocols)))
        self.ports = {(node, name): next(ports) for node in self.nodes for name in self.protocols}
        self.id = base64.urlsafe_b64encode(b"k" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        self.folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Brokers":
        try:
            for node in self.nodes:
                configuration = self.configure(node)
                self.tool("kafka.tools.StorageTool", "format", "-t", self.id, "-c", configuration)
                self.start(node)
            for node in self.nodes:
                self.wait(node)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self.processes):
            self.kill(node)
        shutil.rmtree(self.folder)

    def address(self, listener: str = "PLAINTEXT") -> str:
        return ",".join(f"127.0.0.1:{self.ports[node, listener]}" for node in self.nodes)

    def configure(self, node: int) -> Path:
        copies = min(len(self.nodes), 3)
        listeners = [f"{name}://127.0.0.1:{self.ports[node, name]}" for name in self.protocols]
        voters = [f"{each}@127.0.0.1:{self.ports[each, 'CONTROLLER']}" for each in self.nodes]
        settings = {
            "node.id": node,
            "process.roles": "broker,controller",
            "log.dirs": self.folder / f"log{node}",
            "listeners": ",".join(listeners),
            "listener.security.protocol.map": ",".join(map(":".join, self.protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "min.insync.replicas": copies // 2 + 1,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": copies // 2 + 1,
            "broker.heartbeat.interval.ms": 300,
            "broker.session.timeout.ms": 3000,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.retention.ms": -1,
            "log.message.timestamp.after.max.ms": 2**63 - 1,
            **self.settings,
        }
        path = self.folder / f"node{node}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path

    def start(self, node: int) -> None:
        """Returns at once. The node ends with the thread that started it."""
        command = [*self.java, QUICK_START, "kafka.Kafka", str(self.configure(node))]
        with open(self.folder / f"node{node}.log", "wb") as log:
            self.processes[node] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait(self, node: int) -> None:
        """Waits until a node that was started serves requests."""
        log, deadline = self.folder / f"node{node}.log", time.monotonic() + START_SECONDS
        while b"Kafka Server started" not in log.read_bytes():
            if self.processes[node].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.05)

    def kill(self, node: int) -> None:
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def tool(self, name: str, *arguments: object) -> str:
        """Runs one of Kafka's command-line tools, by the name of its class."""
        command = [*self.java, QUICK_START, name, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"{name}: {result.stdout[-2000:]}{result.stderr[-2000:]}")
        return result.stdout

    def administer(self, name: str, *arguments: object) -> str:
        """Runs a tool that connects to the cluster."""
        return self.tool(name, "--bootstrap-server", self.address(), *arguments)

    def create_topic(self, name: str, partitions: int) -> None:
        creation = "--create", "--topic", name, "--partitions", partitions
        self.administer("org.apache.kafka.tools.TopicCommand", *creation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", type=int, default=1)
    parser.add_argument("--topic", action="append", default=[], help="a topic to create")
    parser.add_argument("--partitions", type=int, default=8)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Brokers(options.brokers) as brokers:
        for topic in options.topic:
            brokers.create_topic(topic, options.partitions)
        print(brokers.address(), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
