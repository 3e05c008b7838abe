"""Works out which requests in shared steps leave memory behind, by comparing steps that have different members.

A source is a class of request (a label and an outcome) at one stage of its life. Each source leaves blocks at its own
rate, and a step's blocks are the sum over the sources in it. The rates are fitted for maximum likelihood by
expectation-maximization. docs/methods/growth-model.md has the method.
"""

import numpy as np

from ...capture.format.image import Array

_ROUNDS = 300
"""The most rounds of expectation-maximization, which bounds the time that a fit takes."""
_SETTLED = 1e-4
"""A fit has converged once a round moves less than this share of the blocks between sources."""
_SIGNIFICANT = 8.0
"""A class keeps its rate only if the log likelihood falls by this much without it. With three more rates to fit, chance
gives such a gain about once in a thousand."""
_UNEXPLAINED = 1e-3
"""Sets the minimum rate of a step, relative to the mean rate. Without a minimum, one stray block in a step that no
source explains would have zero likelihood, and would decide the fit."""
_PRIOR_BLOCKS = 0.5
"""Added to both a request's observed and expected blocks, so that its factor stays near 1 when there is little
evidence."""
_ROUNDS_BY_REQUEST = 20
"""The number of rounds in which each request's own factor is updated."""
_LEAST_BLOCKS_TO_TEST = 2
"""A class that explains no more blocks than this is taken not to be needed, which saves a fit without it."""


def fit(presence: Array, exposure: Array, blocks: Array) -> tuple[Array, float]:
    """Returns each source's rate, and the log likelihood of the fit.

    `blocks` has the count of blocks for each step that left any. `presence` says how much of each source was in each of
    those steps. `exposure` is each source's presence summed over all steps, including those that left nothing.
    """
    rates = np.full(len(exposure), blocks.sum() / max(exposure.sum(), 1e-9))
    floor = _UNEXPLAINED * blocks.sum() / max(exposure.max(initial=0), 1) / max(len(exposure), 1) / 100
    for _ in range(_ROUNDS):
        before, rates = rates, rates * (presence.T @ (blocks / (presence @ rates + floor))) / exposure
        if np.abs(rates - before) @ exposure < _SETTLED * blocks.sum():
            break
    return rates, float(blocks @ np.log(presence @ rates + floor) - rates @ exposure)


def is_needed(presence: Array, exposure: Array, blocks: Array, sources: Array) -> bool:
    """Whether the blocks are much less likely without the sources that the mask `sources` picks."""
    without = fit(presence[:, ~sources], exposure[~sources], blocks)[1]
    return fit(presence, exposure, blocks)[1] - without > _SIGNIFICANT


def significant_rates(presence: Array, exposure: Array, blocks: Array, classes: Array) -> Array:
    """Each source's rate as `fit` gives it, but 0 for each class of sources that is not needed to explain the blocks.

    This clears a class that merely shares steps with the one that leaks. If no set of classes stands out, all keep
    their rates.
    """
    rates, likelihood = fit(presence, exposure, blocks)
    needed = np.zeros(len(classes), bool)
    for one in np.unique(classes):
        mine = classes == one
        if rates[mine] @ exposure[mine] > _LEAST_BLOCKS_TO_TEST:
            without = fit(presence[:, ~mine], exposure[~mine], blocks)[1]
            needed[mine] = likelihood - without > _SIGNIFICANT
    if not needed.any():
        return rates
    fewer, their_likelihood = fit(presence[:, needed], exposure[needed], blocks)
    if likelihood - their_likelihood > _SIGNIFICANT:
        return rates
    rates = np.zeros(len(classes))
    rates[needed] = fewer
    return rates


def shares_within(steps: Array, weight: Array) -> Array:
    """Each member's share of the total weight in its step. Where no member has any, they share evenly."""
    weight = weight + 1e-12
    return np.asarray(weight / np.bincount(steps, weight)[steps])


def by_request(steps: Array, requests: Array, expected: Array, blocks: Array, usual: Array) -> Array:
    """Each member's share of its step's blocks, allowing for one request to leave more than others of its class.

    `expected` is what each member would leave in this step going by its class alone, and `usual` is what its request
    would leave in all of its steps. Each request has a factor on these, which starts at 1 and grows if its other steps
    left blocks too. The step itself does not count, or a request that got a block by chance would confirm its own
    blame.
    """
    factors = np.ones(len(expected))
    for _ in range(_ROUNDS_BY_REQUEST):
        here = shares_within(steps, expected * factors) * blocks[steps]
        elsewhere = np.bincount(requests, here)[requests] - here
        # The square root moves each factor only halfway to its new value. A full update oscillates.
        factors = np.sqrt(factors * (elsewhere + _PRIOR_BLOCKS) / (usual + _PRIOR_BLOCKS))
    return shares_within(steps, expected * factors)
