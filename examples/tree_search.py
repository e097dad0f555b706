"""Monte Carlo tree search over node objects, timed with the switch on and off.

    python examples/tree_search.py

Two players take turns to take one, two or three stones, and whoever takes the last one wins.
It needs only tostatic.
"""

import math

import numpy as np
from timing import compare

from tostatic import to_static


class Node:
    """wins: those of the player who moved here."""

    def __init__(self, stones, parent=None):
        self.stones, self.parent = stones, parent
        self.children, self.untried = [], list(range(1, min(stones, 3) + 1))
        self.visits = self.wins = 0

    def promise(self):
        return self.wins / self.visits + math.sqrt(2 * math.log(self.parent.visits) / self.visits)

    def expand(self):
        self.children.append(child := Node(self.stones - self.untried.pop(), self))
        return child


def wins_at_random(stones, rng):
    """Whether the player who has just moved wins, if both go on at random."""
    return stones == 0 or not wins_at_random(stones - rng.integers(1, min(stones, 3) + 1), rng)


@to_static
def best_move(stones, simulations, rng):
    root = Node(stones)
    for _ in range(simulations):
        node = root
        while node.children and not node.untried:
            node = max(node.children, key=Node.promise)
        if node.untried:
            node = node.expand()
        has_won = wins_at_random(node.stones, rng)
        while node is not None:
            node.visits += 1
            node.wins += has_won
            node, has_won = node.parent, not has_won
    return stones - max(root.children, key=lambda child: child.visits).stones


def problem(stones=18, simulations=20_000):
    return stones, simulations, np.random.default_rng(0)


if __name__ == "__main__":
    compare(best_move, problem)
