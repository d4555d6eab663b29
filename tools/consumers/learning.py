"""Finding the fewest facts that tell the cases that a consumer fails from those that it runs."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict

_MOST_AT_ONCE = 3
_LEAST_FOR_A_PLAIN_CAUSE = (1, 6, 3)  # of bad cases, for the first kinds of fact
_MOST_OF_SEVERAL_FACTS = 4
_COST_OF_REFUSING_A_GOOD_CASE = 2.5
_COST_WHERE_IN_DOUBT = 0.15
# Of facts that explain as much, the earlier kind is the likelier cause.
_KINDS = (
    r"^(T|Ta|SrcT|DstT|Tparams)=",
    r"^\S+$|groups|broadcast|unequal|padded|bits|one channel|or more axes|rounds",
    r"^(computed|constant|negative|empty) ",
    r"rank above|ax[ei]s$",
    r"^(?!a result)",
    r"",
)


def _cost(fact: str) -> float:
    return 1.2 + 0.1 * next(i for i, kind in enumerate(_KINDS) if re.search(kind, fact))


Cases = list[frozenset[str]]


def with_margin(limits: list[tuple[str, ...]], bad: Cases, good: Cases) -> list[tuple[str, ...]]:
    """Widens the limits that have missed the cause: they are many, or each covers few cases."""

    def support(facts) -> int:
        return sum(case.issuperset(facts) for case in bad)

    sound = [facts for facts in limits if len(facts) < 3 or support(facts) >= 2 * len(facts)]
    if sum(len(facts) > 1 for facts in limits) > _MOST_OF_SEVERAL_FACTS:
        sound = [facts for facts in limits if len(facts) < 2]
    rest = [case for case in bad if not any(map(case.issuperset, sound))]
    taken = [case for case in good if not any(map(case.issuperset, sound))]
    wider = []
    for dtype in sorted({fact for case in rest for fact in case if re.search(_KINDS[0], fact)}):
        own = ([case for case in cases if dtype in case] for cases in (rest, taken))
        found = explain(*own, _COST_WHERE_IN_DOUBT)
        # What is found in the dtype with the most cases is taken to hold in the others too.
        wider += [
            f if f and dtype.endswith("float32") else tuple(dict.fromkeys((dtype, *f)))
            for f in found
        ]
    rest = [case for case in rest if not any(map(case.issuperset, wider))]
    return _needed([*sound, *wider, *explain(rest, taken, _COST_WHERE_IN_DOUBT)], bad)


def explain(bad: Cases, good: Cases, cost=_COST_OF_REFUSING_A_GOOD_CASE) -> list[tuple[str, ...]]:
    """Returns sets of facts, such that one holds of each bad case, and none of nearly any good."""
    good = [facts for facts in good if not any(other <= facts for other in bad)]
    holds = defaultdict(int)  # a bit for each case, the bad ones lowest
    for index, facts in enumerate(bad + good):
        for fact in facts:
            holds[fact] |= 1 << index
    costs = {fact: _cost(fact) for fact in holds}

    def cases(facts) -> int:
        found = (1 << len(bad + good)) - 1
        for fact in facts:
            found &= holds[fact]
        return found

    def score(facts) -> float:
        met = cases(facts)
        refused = (met >> len(bad)).bit_count() * cost
        return (met & left).bit_count() - refused - sum(map(costs.get, facts))

    def best_for(index: int) -> tuple[str, ...]:
        ordered = sorted(bad[index], key=lambda fact: (costs[fact], fact), reverse=True)
        distinct = sorted({holds[fact]: fact for fact in ordered}.values())
        sizes = range(_MOST_AT_ONCE + 1)
        best = max((c for n in sizes for c in itertools.combinations(distinct, n)), key=score)
        while score(more := max(((*best, fact) for fact in distinct), key=score)) > score(best):
            best = more
        return tuple(sorted(best, key=lambda fact: (costs[fact], fact)))

    # Many cases that each have a plain cause must not outweigh the few that run.
    left, found = (1 << len(bad)) - 1, []
    for kind, least in zip(_KINDS, _LEAST_FOR_A_PLAIN_CAUSE, strict=False):
        never = [f for f in sorted(holds) if re.search(kind, f) and not holds[f] >> len(bad)]
        while good and never:
            fact = max(never, key=lambda fact: (holds[fact] & left).bit_count())
            if (holds[fact] & left).bit_count() < least:
                break
            found.append((fact,))
            left &= ~holds[fact]
    while left:
        first = [index for index in range(len(bad)) if left >> index & 1]
        found.append(max(map(best_for, {first[0], first[-1]}), key=score))
        left &= ~cases(found[-1])
    return _needed(found, bad)


def _needed(found: list[tuple[str, ...]], bad: Cases) -> list[tuple[str, ...]]:
    found = list(dict.fromkeys(found))
    for facts in reversed(found.copy()):
        if all(any(case.issuperset(f) for f in found if f != facts) for case in bad):
            found.remove(facts)
    return sorted(found, key=lambda facts: (len(facts), facts))
