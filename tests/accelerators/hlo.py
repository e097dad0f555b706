"""Reads what loops do on each trip from the text of a compiled program."""

import math
import re

_LOOP = re.compile(r" while\(.*condition=(%[\w.-]+), body=(%[\w.-]+)(.*)")


def _computations(text):
    return dict(re.findall(r"^(?:ENTRY )?(%\S+) \((.*?)^}", text, re.S | re.M))


def _inside(computations, names):
    """The lines of these computations, and of all that they call."""
    reached, pending = set(), list(names)
    while pending:
        reached.add(name := pending.pop())
        pending += set(re.findall(r"%[\w.-]+", computations[name])) & computations.keys() - reached
    return [line for name in sorted(reached) for line in computations[name].splitlines()]


def in_loops(text):
    return _inside(_computations(text), (found[2] for found in _LOOP.finditer(text)))


def copies_in_loops(text, least=1000):
    """The shapes of the arrays with so many elements that some trip copies."""
    copies = (re.search(r"= (\w+\[([\d,]+)\])\S* copy\(", line) for line in in_loops(text))
    return [x[1] for x in copies if x and math.prod(map(int, x[2].split(","))) >= least]


def whole_arrays_in_loops(text, least=1000):
    """The ops that compute so many elements on each trip of an innermost loop, or copy them."""
    computations, found = _computations(text), []
    for loop in _LOOP.finditer(text):
        lines = _inside(computations, [loop[2]])
        for line in () if any(map(_LOOP.search, lines)) else lines:
            op = re.search(r"= \w+\[([\d,]+)\]\S* (add|broadcast|copy|select)\(", line)
            found += [op[0]] if op and math.prod(map(int, op[1].split(","))) >= least else []
    return found


def _waits(line):
    is_loop = _LOOP.search(line) and "known_trip_count" not in line
    return bool(is_loop or " conditional(" in line or "python_gpu_callback" in line)


def waits(text):
    """How many ops make a GPU wait for the host: in all, and inside loops.

    XLA's runtime reads the condition of a loop whose trips it could not count, before each trip,
    and the index of a conditional.
    """
    return sum(map(_waits, text.splitlines())), sum(map(_waits, in_loops(text)))
