"""Which variables a loop may forget between its trips."""

import textwrap

import gast
import pytest

from tostatic.transpile import liveness, syntax

# Each has one loop, and the names of its temporaries.
BODIES = {
    "for i in r:\n a = i\n b = b + a\n c = a\nreturn c": "a i",
    "for i in r:\n if i: a = 1\n f(a)": "i",
    "for i in r:\n if i: a = 1\n else: a = 2\n f(a)": "a i",
    "for i in r:\n if i: continue\n a = 1\n f(a)\nelse: f(i)": "a",
    "while a:\n a = b = f()\n if b: break\nelse: return\nreturn b": "b",
    "while f():\n if g(): break\n a = b = 1\nreturn a": "b",
    "for i in r:\n a = b = i\n f(lambda: a, [b for _ in r])": "b i",
    "for i in r:\n a = i\n f(x for x in a)": "i",
    "for i in r:\n a = b = c = i\ndel a\nb += 1": "c i",
    "try:\n for i in r:\n  a = b = f()\nexcept E: f(a)": "b i",
    "try:\n for i in r:\n  a = b = f()\n return\nexcept E: pass\nf(a)": "b i",
    "with m:\n for i in r:\n  a = b = f()\n a = 1\nf(a)": "b i",
    "for i in r:\n with m: a = f()\n f(a)": "i",
    "for i in r:\n try: a = f()\n finally: f(b)\n b = a": "i",
    "for i in r:\n match i:\n  case 1: break\n a = 1\nelse: return\nf(a)": "i",
    "for i in r:\n a = i\n f(locals())": "",
}


@pytest.mark.parametrize(("source", "names"), BODIES.items(), ids=range(len(BODIES)))
def test_temporaries(source, names):
    body = gast.parse("def _():\n" + textwrap.indent(source, " ")).body[0].body
    found = liveness.temporaries(body, syntax.bound_names(body))
    assert sorted(frozenset().union(*found.values())) == names.split()


def test_an_inner_loop_keeps_what_the_next_outer_trip_reads():
    body = gast.parse("for i in r:\n f(a)\n for j in r:\n  a = b = j").body
    assert liveness.temporaries(body, {*"abij"}) == {
        id(body[0]): {*"bij"},
        id(body[0].body[1]): {*"bj"},
    }
