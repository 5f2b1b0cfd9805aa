"""The first cases of `python -m tests.fuzz`, without the sanitizers."""

from collections import Counter

from tests.fuzz.cases import run_case


def test_damaged_launches_give_findings_or_clear_errors(tmp_path):
    outcomes = Counter(run_case(seed, tmp_path) for seed in range(240))
    assert min(outcomes[word] for word in ("refused", "stopped", "ran with findings", "ran clean")) >= 5
