"""The examples of chapter 5 of Sutton & Barto."""

from collections import Counter
from functools import cache

import numpy as np

from torchtd.envs.budgets import to_predict
from torchtd.exact import MDP, Outcomes

type Hand = tuple[int, bool]
"""The total, and whether an ace counts as 11 in it."""

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_BUST = 22


def _hit(hand: Hand, card: int) -> Hand:
    low, ace = hand[0] - 10 * hand[1] + card, hand[1] or card == 1
    return (low + 10, True) if ace and low <= 11 else (min(low, _BUST), False)


@cache
def _dealer_totals(hand: Hand) -> dict[int, float]:
    if hand[0] >= 17:
        return {hand[0]: 1.0}
    totals: Counter[int] = Counter()
    for card, chance in _CARDS.items():
        totals.update({t: chance * p for t, p in _dealer_totals(_hit(hand, card)).items()})
    return dict(totals)


def blackjack(gamma: float = 1.0) -> MDP:
    """Example 5.4: 13 with a usable ace against a 2, from an infinite deck.

    The target policy sticks on 20 and 21. Errors are measured in the start state alone.
    """
    hands = [(total, True) for total in range(13, 22)] + [(total, False) for total in range(12, 22)]
    rows: list[tuple[int, int, float, int | None, float]] = []
    for state, hand in enumerate(hands):
        for total, chance in _dealer_totals((2, False)).items():
            won = 1 if total == _BUST else int(np.sign(hand[0] - total))
            rows.append((state, 0, chance, None, won))
        for card, chance in _CARDS.items():
            bust = (after := _hit(hand, card))[0] == _BUST
            rows.append((state, 1, chance, None if bust else hands.index(after), -bust))
    start = np.eye(len(hands))[0]
    return MDP.create(
        Outcomes.of(rows),
        gamma=gamma,
        target=[[total >= 20, total < 20] for total, _ in hands],
        start=start,
        interest=start,
        weighting=start,
        state_names=[f"{'soft' if ace else 'hard'} {total}" for total, ace in hands],
        action_names=["stick", "hit"],
        defaults=[to_predict(20_000)],
    )


def infinite_variance(gamma: float = 1.0) -> MDP:
    """Example 5.5: one state, on which ordinary importance sampling never settles."""
    rows = [(0, 0, 0.9, 0, 0), (0, 0, 0.1, None, 1), (0, 1, 1, None, 0)]
    return MDP.create(
        Outcomes.of(rows),
        gamma=gamma,
        target=[1, 0],
        action_names=["left", "right"],
        defaults=[to_predict(20_000)],
    )
