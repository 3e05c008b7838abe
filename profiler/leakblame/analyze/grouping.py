"""Sorts rows into cases, so that one cause is one case however many stacks it has.

Small groups come first, to set aside what is plainly bounded. The rest is pooled by site, and what
is still too thin to judge is pooled by caller.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..capture.image import Array
from ..capture.model import Flag
from . import amortized, attribute_cache, code
from .axes import groups
from .cases import Case, Judge
from .shape import LEAST_SAMPLES, Reason, Shape

_PLAINLY_BOUNDED = {Reason.FILLED, Reason.EVICTS, Reason.SAWTOOTH, Reason.GARBAGE}
_SITES_THAT_MAKE_A_CALLER = 4
_DEEPEST_CALLER = 40


def _join(parts: list[Array]) -> Array:
    return np.concatenate(parts) if parts else np.zeros(0, int)


class _Sorter:
    def __init__(self, judge: Judge) -> None:
        self.judge, self.kept, self.blame = judge, judge.kept, judge.kept.blame

    def _site(self, rows: Array) -> Iterator[Case]:
        kept, judge = self.kept, self.judge
        whole = judge.assess(rows)
        all_leaks = whole.verdict == "leak" and whole.shape.growth >= 0.95 * judge.level(rows)
        keys = kept.stack[rows].astype(np.int64) << 16 | kept.label[rows] + 1
        if (all_leaks and kept.survives[rows].all()) or len(fine := list(groups(keys, rows))) == 1:
            yield whole
            return
        bounded: list[Array] = []
        leaking: list[Array] = []
        rest: list[Array] = []
        for part in fine:
            case = judge.assess(part) if len(part) >= LEAST_SAMPLES else None
            (bounded if case and case.shape.reason in _PLAINLY_BOUNDED else rest).append(part)
            if case and case.verdict == "leak":
                leaking.append(part)
        pooled = whole if not bounded else judge.assess(_join(rest)) if rest else None
        if pooled and pooled.verdict != "leak" and leaking:
            alone = judge.assess(_join(leaking))
            if alone.verdict == "leak":
                pooled, bounded = alone, [np.setdiff1d(rows, alone.rows)]
        if not pooled or pooled.verdict != "leak":
            # A leak whose stack changed part of the way through looks, by stack, like two other things.
            yield whole
            return
        if all_leaks and whole.axis is pooled.axis:
            yield whole
            return
        yield pooled
        if len(others := _join(bounded)):
            case = judge.assess(others)
            yield case if case.verdict != "leak" else replace(case, shape=Shape(Reason.FILLED))

    def by_site(self, rows: Array) -> list[Case]:
        kept = self.kept
        # A site that has freed everything is of interest only if it once held much.
        held = np.bincount(kept.site[rows], kept.weight[rows] * kept.survives[rows], len(self.blame.sites))
        churned = np.bincount(kept.site[rows], kept.weight[rows], len(self.blame.sites))
        rows = rows[((held > 0) | (churned >= 1 << 20))[kept.site[rows]]]
        return [case for site in groups(kept.site[rows], rows) for case in self._site(site)]

    def _chain(self, case: Case) -> list[int]:
        chains = self.blame.chain_of[self.kept.stack[case.rows]]
        return self.blame.chains.lineage(int(np.bincount(chains, self.kept.weight[case.rows]).argmax()))

    def by_caller(self, cases: list[Case]) -> list[Case]:
        """Pools thin cases under ever shorter chains of callers, and at last under their label alone."""
        loose = {at: self._chain(case) for at, case in enumerate(cases) if self._is_thin(case)}
        pooled, taken = [], set()
        for depth in range(min(max(map(len, loose.values()), default=0), _DEEPEST_CALLER), -1, -1):
            under = defaultdict(list)
            for at, chain in loose.items():
                if len(chain) >= depth and at not in taken:
                    under[chain[depth - 1] if depth else 0, cases[at].axis.labels].append(at)
            for (caller, _), members in under.items():
                rows = _join([cases[at].rows for at in members])
                if len(members) > 1 and len(rows) >= 2 * LEAST_SAMPLES:
                    case = self.judge.assess(rows)
                    if case.verdict == "leak":
                        pooled.append(replace(case, stack_ends_at=caller))
                        taken.update(members)
        return pooled + [case for at, case in enumerate(cases) if at not in taken]

    def _is_thin(self, case: Case) -> bool:
        """With few samples, an early one may be the leak's too: leaving those out would make growth of chance."""
        few = len(case.rows) < 2 * LEAST_SAMPLES and bool(self.kept.variance[case.rows].any())
        return not case.is_chain and (case.shape.reason == Reason.THIN or few)

    def merge_siblings(self, leaks: list[Case]) -> list[Case]:
        """Many leaking sites under one caller are one structure being kept."""
        chains = {id(case): self._chain(case) for case in leaks}
        frames, parents = self.blame.chains.frames, self.blame.chains.parents
        for depth in range(min(max(map(len, chains.values()), default=0), _DEEPEST_CALLER), 0, -1):
            under = defaultdict(list)
            for case in leaks:
                if len(chain := chains[id(case)]) >= depth:
                    link = chain[depth - 1]
                    under[parents[link], frames[link].function, frames[link].file, case.axis.labels].append(case)
            for first, *others in under.values():
                if len(others) + 1 >= _SITES_THAT_MAKE_A_CALLER:
                    first.along += others
                    links = {chains[id(case)][depth - 1] for case in (first, *others)}
                    first.stack_ends_at = links.pop() if len(links) == 1 else first.stack_ends_at
                    leaks = [case for case in leaks if all(case is not other for other in others)]
        return leaks

    def _sites_of(self, case: Case) -> set[int]:
        return set(np.unique(self.kept.site[case.rows]).tolist())

    def _is_plumbing(self, case: Case) -> bool:
        """The scattered and the server's own sites, which follow from the user's keeping a request."""
        chain = self._chain(case)
        return case.stack_ends_at is not None or not chain or code.is_plumbing(self.blame.chains.frames[chain[-1]])

    def attach(self, leaks: list[Case]) -> list[Case]:
        """A container's table, and a kept request's objects, belong to the leak that fills or keeps them."""
        leads: list[Case] = []
        followers = [case for case in leaks if case.is_chain or self._is_plumbing(case)]
        leads += [case for case in leaks if all(case is not other for other in followers)]
        for case in sorted(followers, key=lambda case: case.is_chain):
            programs = self._programs(case)
            near = [lead for lead in leads if programs & self._programs(lead)]
            same_site = [lead for lead in near if self._sites_of(case) & self._sites_of(lead)]
            unmarked = not case.axis.labels and not case.is_chain and self._is_server_code(case)
            same_label = [
                lead for lead in near if lead.axis.labels and (unmarked or lead.axis.labels == case.axis.labels)
            ]
            if case.is_chain:  # the table of a container is smaller than its items
                same_label = [lead for lead in same_label if lead.shape.growth > case.shape.growth]
            if lead := next(iter(same_site + same_label), None):
                lead.along.append(case)
            else:
                leads.append(case)
        return leads

    def _is_server_code(self, case: Case) -> bool:
        chain = self._chain(case)
        return not chain or code.owner(self.blame.chains.frames[chain[-1]]) != code.Owner.STANDARD

    def _programs(self, case: Case) -> set[str]:
        return {self.kept.capture.processes[at].executable for at in np.unique(self.kept.process[case.rows]).tolist()}

    def recycled(self, rows: Array, leaks: list[Case]) -> Iterator[Case]:
        """A free list hands a dead dict, list, tuple or float to the leaking request, and the next request
        to find the list empty allocates. So these rows tell how much leaks, and other rows tell where."""
        cases = self.by_site(rows)
        yield from (case for case in cases if case.shape.reason in _PLAINLY_BOUNDED)
        cases = [case for case in cases if case.shape.reason not in _PLAINLY_BOUNDED]
        python = [lead for lead in leaks if self.kept.capture.processes[self.kept.process[lead.rows[0]]].python]
        rest = []
        for case in cases:
            home = [lead for lead in python if self._sites_of(case) <= self._sites_of(lead)]
            strangers = python and all(
                case.axis.labels != lead.axis.labels and case.shape.growth > 20 * lead.shape.growth for lead in python
            )
            if case.verdict == "leak" and home:
                home[0].along.append(case)
            elif case.verdict == "leak" and strangers and len(case.axis.labels) <= 1:
                yield case
            else:
                rest.append(case)
        pooled = self.judge.assess(_join([case.rows for case in rest])) if rest else None
        leaking = [case for case in rest if case.verdict == "leak"]
        found = [pooled] if pooled and pooled.verdict == "leak" else leaking
        if found:
            first, *others = [*python[:1], *found]
            first.along += others
            yield from [] if python else [first]
        if found is leaking:
            yield from (case for case in rest if case.verdict != "leak")

    def family(self, rows: Array) -> list[Case]:
        kept, judge = self.kept, self.judge
        chains = [judge.assess_chain(chain) for chain in amortized.find_chains(kept, rows)]
        rows = np.setdiff1d(rows, _join([chain.rows for chain in chains]), assume_unique=True)
        recyclable = kept.flags[rows] & Flag.RECYCLABLE != 0
        cases = self.by_caller(self.by_site(rows[~recyclable]))
        chains = self._settle_chains(chains, cases)
        leaks = sorted((c for c in cases + chains if c.verdict == "leak"), key=lambda case: -case.shape.growth)
        leaks = self.attach(self.merge_siblings(leaks))
        others = [case for case in cases + chains if case.verdict != "leak"]
        return leaks + others + list(self.recycled(rows[recyclable], leaks))

    def _settle_chains(self, chains: list[Case], cases: list[Case]) -> list[Case]:
        """A table steps so seldom that its items, where they share its line, know better."""
        by_site = {site: case for case in cases if len(case.rows) >= LEAST_SAMPLES for site in self._sites_of(case)}
        for chain in chains:
            items = by_site.get(int(self.kept.site[chain.rows[0]]))
            if items and items.verdict == "leak" and chain.verdict == "undecided":
                chain.shape = replace(chain.shape, reason=Reason.AMORTIZED)
            elif items and items.shape.reason in {*_PLAINLY_BOUNDED, Reason.PAUSED, Reason.CONCAVE}:
                chain.shape = replace(chain.shape, reason=items.shape.reason)
        return chains


def find_cases(judge: Judge) -> list[Case]:
    kept = judge.kept
    rows = np.flatnonzero(~kept.start_up & (kept.serving.lasting[kept.process] | (kept.family == 3)))
    cases = [case for family in groups(kept.family[rows], rows) for case in _Sorter(judge).family(family)]
    # Last of all, as a growing table or larger blocks with the same cause rule the cache out.
    for leak in (case for case in cases if case.verdict == "leak"):
        whole = _join([one.rows for one in leak.with_others()])
        if attribute_cache.could_hold(kept, judge.survivors(whole)):
            leak.explain(Reason.MAYBE_NAMES)
    return cases
