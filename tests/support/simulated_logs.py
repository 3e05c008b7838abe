"""Logs of 30 unrelated fields, and guilty requests that are drawn by lot or meet a planted condition."""

import numpy as np
from leakblame.analyze.stats.conditions import compare
from leakblame.capture.logged_fields import LoggedField

ROWS, FIELDS = 3000, 30
PLANTED = "one value", "two values at once", "either value", "a threshold", "a value and a threshold"


def _words(name, codes):
    return LoggedField(name, codes, [f"v{at}" for at in range(codes.max() + 1)])


def _figures(name, numbers):
    values, codes = np.unique(numbers, return_inverse=True)
    return LoggedField(name, codes, values.tolist(), numbers.astype(float))


def _unrelated(draw, name):
    match draw.integers(6):
        case 0:
            return _words(name, draw.integers(draw.choice([2, 3, 5, 20]), size=ROWS))
        case 1:
            return _words(name, np.minimum(draw.zipf(draw.uniform(1.2, 3), ROWS), 500) - 1)
        case 2:  # often absent
            return _words(name, np.where(draw.random(ROWS) < draw.uniform(0.1, 0.9), draw.integers(4, size=ROWS), -1))
        case 3:  # nearly unique
            return _words(name, draw.integers(ROWS, size=ROWS))
        case 4:
            return _figures(name, np.round(draw.lognormal(6, draw.uniform(0.3, 2), ROWS)))
    return _figures(name, 2 ** draw.integers(6, size=ROWS))


def _compared(draw, own, odds, guilty):
    """`odds` are each request's of being sampled."""
    fields = [*own, *(_unrelated(draw, f"field{at}") for at in range(FIELDS - len(own)))]
    chosen = draw.choice(ROWS, guilty, replace=False, p=odds / odds.sum())
    fields = [fields[at] for at in draw.permutation(FIELDS)]
    return compare(fields, np.isin(np.arange(ROWS), chosen), np.ones(ROWS, bool)).conditions


def by_lot(seed):
    """The conditions that are found where there is none, with any number of guilty requests from 1 to 500."""
    draw = np.random.default_rng(seed)
    return _compared(draw, [], np.ones(ROWS), round(500 ** draw.random()))


def by_size(seed):
    """The same where every request leaks in proportion to its tokens, so that the large ones are sampled more."""
    draw = np.random.default_rng(seed)
    tokens = np.ceil(draw.lognormal(6, 1, ROWS))
    return _compared(draw, [_figures("tokens", tokens)], tokens, 50)


def is_found(seed, planted, guilty=50):
    """Whether just what was planted is found. A threshold must sort 19 in 20 requests as the true one does."""
    draw = np.random.default_rng(seed)
    tenant, pooling = draw.integers(draw.integers(4, 9), size=ROWS), draw.integers(draw.integers(2, 4), size=ROWS)
    tokens = np.round(draw.lognormal(7, 1, ROWS))
    edge = np.quantile(tokens, draw.uniform(0.5, 0.7 if "and" in planted else 0.95))
    acme, long = ("tenant", "is", "v0"), ("tokens", "above", None)
    leaks, expected = {
        "one value": (tenant == 0, {acme}),
        "two values at once": ((tenant == 0) & (pooling == 1), {acme, ("pooling", "is", "v1")}),
        "either value": (tenant < 2, {("tenant", "one_of", ("v0", "v1"))}),
        "a threshold": (tokens > edge, {long}),
        "a value and a threshold": ((tenant == 0) & (tokens > edge), {acme, long}),
    }[planted]
    own = [_words("tenant", tenant), _words("pooling", pooling), _figures("tokens", tokens)]
    found = _compared(draw, own, leaks.astype(float), guilty)
    is_near = [((tokens > one.value) != (tokens > edge)).mean() <= 0.05 for one in found if one.test == "above"]
    return all(is_near) and {one._replace(value=None) if one.test == "above" else one for one in found} == expected
