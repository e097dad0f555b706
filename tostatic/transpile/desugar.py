"""Spells out `match` and comprehensions in simpler Python, before it is rewritten."""

from __future__ import annotations

from collections.abc import Callable

import gast

from tostatic.transpile.syntax import Node, constant, expression, own_nodes, place, statements

# How a comprehension starts its result, what it does with an element, and with one that it unpacks.
_COLLECT = {
    gast.ListComp: ("RESULT = []", "RESULT.append(ELEMENT)", "RESULT.extend(ELEMENT)"),
    gast.SetComp: ("RESULT = {*()}", "RESULT.add(ELEMENT)", "RESULT.update(ELEMENT)"),
    gast.DictComp: ("RESULT = {}", "RESULT.__setitem__(KEY, ELEMENT)", "RESULT.update({**KEY})"),
    gast.GeneratorExp: ("", "yield ELEMENT", "for PART in ELEMENT: yield PART"),
}


def comprehension_function(node: Node, name: str, prefix: str, global_names: set[str]) -> Node:
    """A function from the first iterable to the comprehension's value."""
    start, add, add_all = _COLLECT[type(node)]
    result, items = f"{prefix}_result", f"{prefix}_items"
    key, element = (node.key, node.value) if hasattr(node, "key") else (None, node.elt)
    if element is None or isinstance(element, gast.Starred):  # `**key`, or `*element`
        add, element = add_all, element and element.value
    body = statements(add, node, RESULT=result, KEY=key, ELEMENT=element, PART=f"{prefix}_part")
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = statements("if TEST: BODY", test, TEST=test, BODY=body)
        source = items if clause is node.generators[0] else clause.iter
        loop = "for TARGET in SOURCE: BODY"
        body = statements(loop, node, TARGET=clause.target, SOURCE=source, BODY=body)
    if start:
        body = statements(f"{start}\nBODY\nreturn RESULT", node, RESULT=result, BODY=body)
    for walrus in own_nodes([node]):
        if isinstance(walrus, gast.NamedExpr):
            kind = gast.Global if walrus.target.id in global_names else gast.Nonlocal
            body.insert(0, place(kind([walrus.target.id]), node))
    return statements("def NAME(ITEMS): BODY", node, NAME=name, ITEMS=items, BODY=body)[0]


class Patterns:
    """Turns a `match` into a chain of `if`s whose tests bind with `:=`."""

    def __init__(self, frame: str, new_variable: Callable[[], str]) -> None:
        self.frame, self.new_variable = frame, new_variable
        self.captures: dict[str, str] = {}

    def match(self, node: Node) -> list[Node]:
        subject, chain = self.new_variable(), []  # type: ignore[var-annotated]
        for case in reversed(node.cases):
            self.captures = {}
            tests = [self.test(case.pattern, subject)]
            # Python binds a pattern's names only once all of it has matched.
            tests += [
                _bind(name, expression(part, case.pattern)) for name, part in self.captures.items()
            ]
            test = _joined(gast.And, tests + [case.guard] * bool(case.guard), case.pattern)
            chain = [place(gast.If(test, case.body, chain), case.pattern)]
        return statements("NAME = VALUE", node, NAME=subject, VALUE=node.subject) + chain

    def test(self, node: Node, subject: str) -> Node:
        """An expression that is true when the variable `subject` matches the pattern."""
        match node:
            case gast.MatchValue():
                return expression("SUBJECT == VALUE", node, SUBJECT=subject, VALUE=node.value)
            case gast.MatchSingleton():
                return expression(f"SUBJECT is {node.value}", node, SUBJECT=subject)
            case gast.MatchOr():
                return _joined(gast.Or, [self.test(part, subject) for part in node.patterns], node)
            case gast.MatchAs() | gast.MatchStar():
                inner = getattr(node, "pattern", None)
                tests = [self.test(inner, subject)] if inner else []
                if node.name:
                    part = self.captures.setdefault(node.name, subject)
                    if part != subject:  # Another alternative of `|` has captured it too.
                        tests.append(_bind(part, expression(subject, node)))
                return _joined(gast.And, tests or [constant(True, node)], node)
            case gast.MatchSequence():
                stars = [isinstance(part, gast.MatchStar) for part in node.patterns]
                star = stars.index(True) if any(stars) else None
                if star is not None and not node.patterns[star].name:
                    return self.ends(node, subject, star)
                call = f"match_sequence(SUBJECT, {len(stars)}, {star})"
                return self.destructure(call, node, subject, node.patterns)
            case gast.MatchMapping():
                rest = [place(gast.MatchAs(None, node.rest), node)] if node.rest else []
                call = f"match_mapping(SUBJECT, [KEYS], {bool(rest)})"
                return self.destructure(call, node, subject, node.patterns + rest, KEYS=node.keys)
        call = f"match_class(SUBJECT, KIND, {len(node.patterns)}, {tuple(node.kwd_attrs)})"
        parts = node.patterns + node.kwd_patterns
        return self.destructure(call, node, subject, parts, KIND=node.cls)

    def ends(self, node: Node, subject: str, star: int) -> Node:
        """`[a, *_, b]` reads only the items that it names: the sequence may be huge."""
        found, count = self.new_variable(), len(node.patterns)
        call = f"{self.frame}.match_sequence({subject}, {count - 1}, -1)"
        tests = [expression(f"({found} := {call}) is not None", node)]
        for position, pattern in enumerate(node.patterns):
            if getattr(pattern, "name", True) or getattr(pattern, "pattern", None):
                item = self.new_variable()
                index = position if position < star else f"{found}[0] - {count - position}"
                tests += [_bind(item, expression(f"{subject}[{index}]", pattern))]
                tests += [self.test(pattern, item)]
        return _joined(gast.And, tests, node)

    def destructure(
        self, call: str, node: Node, subject: str, patterns: list[Node], **parts: Node
    ) -> Node:
        """`call` gives None, or one value for each of `patterns`."""
        found = self.new_variable()
        first = f"(FOUND := {self.frame}.{call}) is not None"
        tests = [expression(first, node, FOUND=found, SUBJECT=subject, **parts)]
        for position, pattern in enumerate(patterns):
            item = self.new_variable()
            tests += [_bind(item, expression(f"{found}[{position}]", pattern))]
            tests += [self.test(pattern, item)]
        return _joined(gast.And, tests, node)


def _bind(name: str, value: Node) -> Node:
    return expression("((NAME := VALUE), True)[1]", value, NAME=name, VALUE=value)


def _joined(operator: type, tests: list[Node], at: Node) -> Node:
    return tests[0] if len(tests) == 1 else place(gast.BoolOp(operator(), tests), at)
