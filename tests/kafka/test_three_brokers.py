"""A short run of the soak."""

import pytest
from soak import soak


@pytest.mark.three_brokers
@pytest.mark.usefixtures("library")
def test_each_committed_record_is_trained_once_while_leaders_and_the_trainer_are_killed():
    record, wrong = soak(kills=10, seed=2)
    assert record.broker_kills >= 2 and not wrong
