"""Finds the variables that a loop assigns, and that nothing reads before they are assigned again.

Staging forgets those between trips. A loop that carried them would be staged again for each new
kind of value that one of them takes.
"""

from __future__ import annotations

from typing import NamedTuple

import gast

from tostatic.transpile import syntax
from tostatic.transpile.syntax import Node

Names = frozenset[str]
_LATER = (*syntax.FUNCTIONS, gast.ClassDef, gast.GeneratorExp, gast.TypeAlias)
_LOOKS_AT_ALL = {"locals", "vars", "dir", "eval", "exec", "breakpoint", "set_trace", "f_locals"}


class _Exits(NamedTuple):
    """What is read after each way out. An exception may come at any point."""

    broken: Names = Names()
    continued: Names = Names()
    raised: Names = Names()


def temporaries(body: list[Node], own: set[str]) -> dict[int, Names]:
    """By the id of each loop in a function's body. own: its local variables."""
    if not syntax.contains(body, syntax.LOOPS):
        return {}
    nodes = [node for statement in body for node in gast.walk(statement)]
    if any(getattr(x, "id", getattr(x, "attr", None)) in _LOOKS_AT_ALL for x in nodes):
        return {}
    scopes = (node for node in syntax.own_nodes(body) if isinstance(node, _LATER))
    shared = {x.id for scope in scopes for x in gast.walk(scope) if isinstance(x, gast.Name)}
    heads: dict[int, Names] = {}
    _before(body, Names(), _Exits(), heads)
    loops = (node for node in nodes if id(node) in heads)
    return {id(x): Names(syntax.bound_names([x]) & own - shared - heads[id(x)]) for x in loops}


def _read(*nodes: Node) -> Names:
    """To delete a variable is to ask whether it is bound."""
    names = (x for node in nodes for x in gast.walk(node) if isinstance(x, gast.Name))
    return Names(x.id for x in names if not isinstance(x.ctx, gast.Store))


def _assigned(target: Node) -> Names:
    if isinstance(target, (gast.Tuple, gast.List)):
        return Names().union(*map(_assigned, target.elts))
    return Names([target.id] if isinstance(target, gast.Name) else [])


def _before(body: list[Node], live: Names, exits: _Exits, heads: dict[int, Names] | None) -> Names:
    """What may be read from the start of `body`, given what is `live` at its end."""
    for node in reversed(body):
        live = _before_statement(node, live | exits.raised, exits, heads)
    return live | exits.raised


def _before_statement(
    node: Node, live: Names, exits: _Exits, heads: dict[int, Names] | None
) -> Names:
    match node:
        case gast.Assign():
            return live.difference(*map(_assigned, node.targets)) | _read(node)
        case gast.AugAssign():
            return live | _read(node) | _assigned(node.target)
        case gast.If():
            arms = (_before(arm, live, exits, heads) for arm in (node.body, node.orelse))
            return _read(node.test).union(*arms)
        case gast.While() | gast.For():
            return _before_loop(node, live, exits, heads)
        case gast.Break():
            return exits.broken
        case gast.Continue():
            return exits.continued
        case gast.Return() | gast.Raise():
            return _read(node)
        case gast.With():  # Its manager may swallow an exception.
            inner = exits._replace(raised=live)
            return _read(*node.items) | _before(node.body, live, inner, heads)
        case gast.Try():
            # Every way out may lead through a handler or `finally`, and then on by any other.
            rest = [*node.handlers, *node.finalbody]
            inner = exits._replace(raised=live.union(_mentioned(*rest), *exits))
            return _before(node.body + node.orelse, live, inner, heads)
    return live.union(_mentioned(node), *exits if syntax.leaves_loop(node) else ())


def _mentioned(*nodes: Node) -> Names:
    return Names(x.id for node in nodes for x in gast.walk(node) if isinstance(x, gast.Name))


def _before_loop(node: Node, live: Names, exits: _Exits, heads: dict[int, Names] | None) -> Names:
    """What a second trip reads first, the first does too. So one pass gives the head."""
    is_for = isinstance(node, gast.For)
    trip = _before(node.body, Names(), exits._replace(broken=live, continued=Names()), None)
    trip = trip - _assigned(node.target) | _read(node.target) if is_for else trip | _read(node.test)
    head = trip | _before(node.orelse, live, exits, heads)
    if heads is not None:
        heads[id(node)] = head
        _before(node.body, head, exits._replace(broken=live, continued=head), heads)
    return head | _read(node.iter) if is_for else head
