"""What marks out the guilty requests, in simulated logs. `tests/benchmark conditions` has a thousand of each."""

import numpy as np
import pytest
from leakblame.analyze.stats.conditions import Condition, compare
from leakblame.capture.request_logs.values import field
from support import simulated_logs


@pytest.mark.parametrize("unrelated", [simulated_logs.by_lot, simulated_logs.by_size])
def test_at_most_one_log_in_a_hundred_gets_a_condition_by_chance(unrelated):
    assert sum(bool(unrelated(seed)) for seed in range(100)) <= 1


@pytest.mark.parametrize("planted", simulated_logs.PLANTED)
def test_a_planted_condition_is_found_from_fifty_samples(planted):
    assert sum(simulated_logs.is_found(seed, planted) for seed in range(20)) >= 19


def found(texts, is_guilty, times=None):
    return compare([field("x", texts)], np.array(is_guilty), np.ones(len(texts), bool), times)


@pytest.mark.parametrize("spell", ["{}".format, "{:,}".format, "{}.0".format, lambda n: f"{n:,}".replace(",", ".")])
def test_a_threshold_is_a_round_number_however_the_log_spells_numbers(spell):
    tokens = [10 + 7 * at for at in range(1000)]
    result = found([*map(spell, tokens)], [one > 4000 and one % 5 == 0 for one in tokens])
    assert result.conditions == (Condition("x", "above", 4000),)


@pytest.mark.parametrize(
    ("guilty", "others", "test", "value"),
    [
        ("TRUE", "False", "is", True),
        (None, "a", "is", None),
        ("64", "8", "is", 64),
        ("3.10", "3.1", "is", "3.10"),
        ("none", None, "is", "none"),
        ("007", "008", "is", "007"),
        ("url-{}", None, "present", True),
        ("-{}.5", "{}.5", "below", 0),
    ],
)
def test_each_kind_of_value(guilty, others, test, value):
    texts = [(others if at % 4 else guilty) and (others if at % 4 else guilty).format(at) for at in range(400)]
    assert found(texts, [at % 4 == 0 for at in range(400)]).conditions == (Condition("x", test, value),)


def test_a_few_strays_are_counted_and_do_not_hide_a_condition():
    result = found(["abcd"[at % 4] for at in range(2000)], [at % 20 == 0 or at in (1, 2) for at in range(2000)])
    assert (result.conditions, result.guilty_matching, result.guilty) == ((Condition("x", "is", "a"),), 100, 102)


def test_a_counter_does_not_mark_out_the_requests_of_one_moment():
    texts, is_late = [*map(str, range(1, 1001))], [at > 900 for at in range(1000)]
    assert found(texts, is_late).conditions and not found(texts, is_late, np.arange(1000.0)).conditions
