"""Apache Kafka for the tests of this folder, and the two versions of librdkafka."""

import subprocess

import pytest
from program import ROOT

from tools.kafka.broker import Brokers
from tools.kafka.clients import Topic

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
USERS = 'user_admin="first-secret" user_guest="guest-secret"'
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1. keys.pem, beside it, has the key too."""
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -keyout key.pem -out own.pem"
    command = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    both = (folder / "key.pem").read_text() + (folder / "own.pem").read_text()
    (folder / "keys.pem").write_text(both)
    return folder / "own.pem"


@pytest.fixture(scope="session")
def brokers(certificate):
    """One broker, shared by the tests. It checks ACLs for those who log in. A test may restart it
    with other settings, if it restores them."""
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificate.parent / "keys.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": f"{PLAIN} {USERS};",
        "listener.name.login.scram-sha-512.sasl.jaas.config": SCRAM,
    }
    with Brokers(1, settings, {"TLS": "SSL", "LOGIN": "SASL_SSL"}) as started:
        yield started


@pytest.fixture
def restart(brokers):
    """Restarts the broker with some settings replaced, after calling `meanwhile`."""
    usual = brokers.settings

    def again(settings=None, meanwhile=lambda: None):
        brokers.kill(1)
        meanwhile()
        brokers.settings = usual | (settings or {})
        brokers.start(1)
        brokers.wait(1)

    yield again
    if brokers.settings != usual:
        again()


@pytest.fixture
def topic(brokers):
    return Topic(brokers.address())


@pytest.fixture(params=["debian", "newest"])
def library(request, monkeypatch):
    """The librdkafka that the program uses."""
    if request.param == "newest":
        path = ROOT / "build/kafka/librdkafka/librdkafka.so.1"
        monkeypatch.setenv("LD_PRELOAD", str(path.resolve(strict=True)))
    return request.param
