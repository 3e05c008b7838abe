"""Which members of shared steps leave memory behind, from how the company changes. docs/growth.md has the method.

Each source (a kind of request, at one stage of its life) leaves blocks at a rate of its own in the steps that it is in,
and a step's blocks are the sum. The rates are those of greatest likelihood, found by expectation-maximization.
"""

import numpy as np

from ...capture.format.image import Array

_ROUNDS, _SETTLED = 300, 1e-4
_SIGNIFICANT = 8.0
"""The gain in log likelihood that a source must bring.
With three more rates, chance gives it about once in a thousand."""
_UNEXPLAINED = 1e-3
"""Sets the floor under a step's rate, as a share of the mean rate.
A step that no source explains is unlikely, but one stray block must not decide."""
_PRIOR_BLOCKS = 0.5
_ROUNDS_BY_REQUEST = 20


def fit(presence: Array, exposure: Array, blocks: Array) -> tuple[Array, float]:
    """Each source's rate, and the log likelihood.

    `presence` is by step and source, for the steps that left `blocks`. `exposure` is its sum over all steps.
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


def guilty_rates(presence: Array, exposure: Array, blocks: Array, classes: Array) -> Array:
    """As `fit`, with 0 for each class of sources that the blocks do not call for.

    If no set of classes stands out, all keep their rates. One that merely keeps the guilty company is not named.
    """
    rates, likelihood = fit(presence, exposure, blocks)
    needed = np.zeros(len(classes), bool)
    for one in np.unique(classes):
        mine = classes == one
        if rates[mine] @ exposure[mine] > _SIGNIFICANT / 4:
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
    """Each member's share of its step, where one request may leave more than others of its class.

    `expected` is what a member would leave by its class alone, and `usual` what its request would in all of its steps.
    A request's own factor on those starts at 1, and grows if blocks follow it from one company to the next. Only its
    other steps count, or a request that got a block by chance would then be sure to deserve it.
    """
    factors = np.ones(len(expected))
    for _ in range(_ROUNDS_BY_REQUEST):
        here = shares_within(steps, expected * factors) * blocks[steps]
        elsewhere = np.bincount(requests, here)[requests] - here
        factors = np.sqrt(factors * (elsewhere + _PRIOR_BLOCKS) / (usual + _PRIOR_BLOCKS))  # halfway, or it swings
    return shares_within(steps, expected * factors)
