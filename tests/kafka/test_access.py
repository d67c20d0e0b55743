"""TLS, logins, ACLs and advertised addresses, and how their failures show."""

import math
import socket
import time

import pytest
from counting_model import times_trained
from program import Running, train
from streams import await_examples, await_health, await_metrics, live_job, rows
from web import fetch, url_in

pytestmark = pytest.mark.usefixtures("library")


@pytest.fixture
def login(brokers, certificate, topic):
    """Gives the settings of a job that logs in."""
    return lambda user, password, mechanism="PLAIN": [
        f"data.train=kafka://{brokers.address('LOGIN')}/{topic.name}",
        "kafka.security.protocol=sasl_ssl",
        f"kafka.ssl.ca.location={certificate}",
        f"kafka.sasl.mechanism={mechanism}",
        f"kafka.sasl.username={user}",
        f"kafka.sasl.password={password}",
    ]


def test_tls_needs_a_trusted_certificate(brokers, certificate, topic, tally):
    topic.send(rows(0, 50))
    address = f"data.train=kafka://{brokers.address('TLS')}/{topic.name}"
    settings = address, "kafka.stop=end", "kafka.security.protocol=ssl"
    assert "certificate" in train(*settings, config=tally, status=1).stderr
    train(*settings, f"kafka.ssl.ca.location={certificate}", config=tally)
    assert times_trained() == [1] * 50


def test_a_plain_login_needs_the_password_and_never_logs_it(login, topic, tally):
    topic.send(rows(0, 50))
    refusal = train(*login("admin", "wrong-secret"), config=tally, status=1).stderr
    assert "login" in refusal and "wrong-secret" not in refusal
    settings = *login("admin", "first-secret"), "kafka.stop=end", "kafka.debug=all"
    assert "first-secret" not in train(*settings, config=tally).stderr
    assert times_trained() == [1] * 50


def test_scram_works_or_names_the_version_that_it_needs(brokers, library, login, topic, tally):
    secret = "SCRAM-SHA-512=[password=salted-secret]"
    user = "--entity-type", "users", "--entity-name", "admin"
    brokers.administer("kafka.admin.ConfigCommand", "--alter", "--add-config", secret, *user)
    topic.send(rows(0, 50))
    settings = *login("admin", "salted-secret", "SCRAM-SHA-512"), "kafka.stop=end"
    result = train(*settings, config=tally, status=None)
    if library == "debian" and result.returncode:
        assert "needs librdkafka 2.6.1" in result.stderr
    else:
        assert times_trained() == [1] * 50


def test_a_changed_password_is_logged_and_fails_the_health_check(
    brokers, restart, login, topic, tally
):
    topic.send(rows(0, 50))
    key = "listener.name.login.plain.sasl.jaas.config"
    address, *settings = login("admin", "first-secret")
    lag = f'pipeline_kafka_lag{{partition="{topic.name}/0"}}'
    with Running(*live_job(address.split("=")[1], *settings, config=tally)) as running:
        assert await_examples(running, 50)["pipeline_kafka_connected"] == 1
        restart({key: brokers.settings[key].replace("first-secret", "second-secret")})
        topic.send(rows(50, 80))
        running.until(lambda: "login" in await_health(running, 503))
        seen = await_metrics(running, lambda seen: seen["pipeline_kafka_failed"])
        assert math.isnan(seen[lag]) and seen["pipeline_kafka_connected"] == 0
        assert 1 <= running.log.count("Authentication failed") <= 2
        restart()
        await_examples(running, 80)
        await_health(running, 200)
        running.stop()
        assert "secret" not in running.log
    assert times_trained() == [1] * 80


def test_a_revoked_acl_fails_the_health_check_until_it_is_granted_again(
    brokers, login, topic, tally
):
    def change(verb, *operations):
        rule = "--allow-principal", "User:guest", "--topic", topic.name, "--force"
        listed = [word for operation in operations for word in ("--operation", operation)]
        brokers.administer("org.apache.kafka.tools.AclCommand", verb, *rule, *listed)

    topic.send(rows(0, 50))
    address, *settings = login("guest", "guest-secret")
    assert "may not read" in train(address, *settings, config=tally, status=1).stderr
    change("--add", "Read", "Describe")
    with Running(*live_job(address.split("=")[1], *settings, config=tally)) as running:
        await_examples(running, 50)
        change("--remove", "Read")
        assert "may not read" in await_health(running, 503)
        bounded = address, *settings, "kafka.stop=end", "kafka.connect_timeout=1s"
        assert "may not read" in train(*bounded, config=tally, output="other", status=1).stderr
        change("--add", "Read")
        await_health(running, 200)
        topic.send(rows(50, 80))
        await_examples(running, 80)
        running.stop()
    assert times_trained() == [1] * 80


def test_a_wrong_advertised_listener_is_named_within_the_timeout(
    brokers, certificate, restart, topic, tally
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = f"127.0.0.1:{closed.getsockname()[1]}"
        right = [f"{name}://{brokers.address(name)}" for name in ("PLAINTEXT", "LOGIN")]
        restart({"advertised.listeners": ",".join([*right, f"TLS://{wrong}"])})
        topic.await_leaders(1)
        address = f"data.train=kafka://{brokers.address('TLS')}/{topic.name}"
        tls = "kafka.security.protocol=ssl", f"kafka.ssl.ca.location={certificate}"
        log = train(address, *tls, "kafka.connect_timeout=2s", config=tally, status=1).stderr
    assert wrong in log and "advertised.listeners" in log


def test_a_quiet_topic_is_healthy(topic, tally):
    with Running(*live_job(topic.address, "kafka.connect_timeout=2s", config=tally)) as running:
        await_health(running, 200)
        time.sleep(5)
        assert fetch(url_in(running), "/healthz").status == 200 and "retrying" not in running.log
