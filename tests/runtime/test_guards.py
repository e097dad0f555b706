"""Guards are data, from which one flat function is generated."""

import gc
import weakref

from tostatic.runtime.guards import Guards


def test_the_first_guard_that_fails_is_named_and_shields_the_later_ones():
    guards = Guards()
    items = guards.args.item(0)
    guards.equal(items.through(len), 2, "the length")
    guards.identical(items.item(1), None, "the last item")
    match = guards.matcher([items.item(0)])
    assert match(None, ([5, None],), {}) == ([5], [])
    assert match(None, ([5, 6],), {}) == "the last item"
    assert match(None, ([],), {}) == "the length"


def test_a_source_is_evaluated_once_however_often_it_is_asked_for():
    guards, calls = Guards(), []

    def ask():
        calls.append(None)
        return "ab"

    guards.equal(guards.answer(ask).item(0), "a", "the first")
    guards.equal(guards.answer(ask).item(1), "b", "the second")
    assert guards.keep(guards.answer(ask)) == 0
    assert guards.matcher([])(None, (), {}) == ([], ["ab"]) and len(calls) == 1


def test_keys_that_are_equal_but_of_other_types_are_other_sources():
    args = Guards().args
    assert args.item(1) is args.item(1) is not args.item(True)


def test_the_users_text_stays_text():
    guards, text = Guards(), "'): {0} \n raise SystemExit #"
    guards.equal(guards.kwargs.item(text), text, text)
    match = guards.matcher([])
    assert match(None, (), {text: text}) == ([], []) and match(None, (), {text: ""}) == text


def test_an_identity_guard_keeps_no_object_alive():
    class Thing:
        pass

    guards, thing = Guards(), Thing()
    guards.identical_while_alive(guards.args.item(0), thing, "the thing")
    match, watcher = guards.matcher([]), weakref.ref(thing)
    assert match(None, (thing,), {}) == ([], [])
    del thing
    gc.collect()
    assert watcher() is None and match(None, (Thing(),), {}) == "the thing"


def test_a_long_chain_of_objects_needs_no_deep_recursion():
    guards, chain = Guards(), None
    source = guards.args.item(0)
    for _ in range(3000):
        guards.identical(source.through(type), list, "a link")
        source, chain = source.item(0), [chain]
    assert guards.matcher([source])(None, (chain,), {}) == ([None], [])
