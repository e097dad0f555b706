"""Places, their journal, and the state of an attempt."""

import threading
import types

import pytest

from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage.core import attempts, flow, heap, outside
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.lessons import Lessons

pytestmark = pytest.mark.usefixtures("builder")


def made(**fields):
    return heap.born(types.SimpleNamespace(**fields))


def test_a_place_remembers_what_it_held_at_each_moment():
    owner, moments = made(x=0), []
    for value in (1, 2, 3):
        moments.append(heap.moment())
        heap.write(owner, "x", value)
    assert [heap.place(owner, "x").at(moment) for moment in moments] == [0, 1, 2]
    assert owner.x == 3


def test_restoring_only_adds_to_the_journal_so_a_later_moment_can_come_back():
    owner, before = made(x="old"), heap.moment()
    heap.write(owner, "x", "new")
    heap.write(owner, "y", "added")
    after = heap.moment()
    heap.restore(before)
    assert vars(owner) == {"x": "old"} and heap.moment() > after
    heap.restore(after)
    assert vars(owner) == {"x": "new", "y": "added"}


def test_an_object_made_since_a_moment_has_not_changed_since_then():
    old, start = made(x=0), heap.moment()
    young = made(x=0)
    for owner in (old, young):
        heap.write(owner, "x", 1)
    assert [place.owner is old for place in heap.changed(start)] == [True]
    heap.restore(start)
    assert (old.x, young.x) == (0, 1)


def test_contents_are_one_place():
    items, start = heap.born([1]), heap.moment()
    heap.write(items, CONTENTS, Items([1, 2]))
    assert items == [1, 2]
    heap.restore(start)
    assert items == [1]


def test_an_outside_object_is_never_changed_and_is_guarded_only_where_it_is_read():
    real = outside.adopt(types.SimpleNamespace(x="a", y="b"), "real")
    start = heap.moment()
    heap.write(real, "x", UNBOUND)
    assert heap.read(real, "x") is UNBOUND and real.x == "a"
    heap.restore(start)
    assert heap.place(real, "x").get() is UNREAD
    assert heap.read(real, "y") == "b"
    match = guards.matcher([])
    real.x = "changed"
    assert match(None, (), {}) == ([], [])
    real.y = "changed"
    assert match(None, (), {}) == "real.y"


def test_an_abandoned_trial_leaves_no_write_and_ends_the_objects_that_it_made():
    owner = made(x=0)
    with flow.Trial() as trial:
        heap.write(owner, "x", inner := made())
        trial.abandon()
    assert owner.x == 0 and not heap.is_alive(inner)


def test_an_inner_attempt_and_another_thread_have_journals_of_their_own():
    owner, seen = made(), []
    with attempts.fresh(Lessons()):
        seen.append(heap.is_made(owner))
    thread = threading.Thread(target=lambda: seen.append(heap.is_made(owner)))
    thread.start()
    thread.join()
    assert seen == [False, False] and heap.is_made(owner)
