"""Jobs that read a topic."""

from program import job, train
from web import fetch, metrics_of, url_in


def live_job(address, *settings, **options):
    return job(f"data.train={address}", "job.metrics_listen=127.0.0.1:0", *settings, **options)


def train_to_end(topic, tally, *settings, **options):
    return train(
        f"data.train={topic.address}", "kafka.stop=end", *settings, config=tally, **options
    )


def await_metrics(running, condition):
    """Returns the metrics that have met the condition."""
    url = url_in(running)
    return running.until(lambda: (seen := metrics_of(url)) and condition(seen) and seen, 0.02)


def await_examples(running, count):
    return await_metrics(running, lambda seen: seen["pipeline_examples_total"] >= count)


def await_health(running, status):
    """Returns the text of /healthz."""
    url = url_in(running)
    return running.until(
        lambda: (got := fetch(url, "/healthz")).status == status and got.text, 0.05
    )


def rows(first, end):
    """Messages for the counting model."""
    return [f"1,{serial}" for serial in range(first, end)]
