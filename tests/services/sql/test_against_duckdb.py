"""Tarn gives DuckDB's answers to random statements."""

import os

import pytest
from differential.campaign import Campaign
from differential.compare import Verdict

FIRST_SEED = int(os.environ.get("SEED", "1"))
SEEDS = 12
STATEMENTS = 40


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_random_statements(seed: int) -> None:
    campaign = Campaign(os.environ["TARN"], shrink_seconds=20)
    if report := next(campaign.run_seed(seed, STATEMENTS), None):
        pytest.fail(report, pytrace=False)
    assert campaign.verdicts[Verdict.AGREED] >= 0.9 * STATEMENTS, campaign.counts()
