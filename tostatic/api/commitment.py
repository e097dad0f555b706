"""Results that are committed to their devices on some paths only, as a sum that starts at zero is.

Where a call's inputs make that so, the program also gives a flag for each such result, and the
host frees it from its devices if the path taken has met no committed array.

Under `set_mesh` every array is committed. There the same flags tell whether it has met a split one.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir import sharding
from tostatic.ir.ops import BOOL, LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program, Var
from tostatic.passes.rewriting import Writer, is_undefined
from tostatic.runtime import placement
from tostatic.runtime.guards import Aspect, Matcher
from tostatic.runtime.steps import Build, Run
from tostatic.stage.driver import Staged

_CHANGED = "which arrays are committed to devices"
Bits = dict[Atom, int]
# For each input: None if it is uncommitted, or whether it is split.
Given = tuple[bool | None, ...]


class _Graph:
    """olds: what each value is made from. One of the `joins` is just one of those.

    resized: the ops of `zeros_like(model, shape=...)`, which follows only a model that is whole.
    gates: for a value that follows what it is made from only if a bool is true, that bool.
    """

    def __init__(self, program: Program, has_mesh: bool) -> None:
        self.has_mesh = has_mesh
        self.gates: dict[Atom, Atom] = {}
        self.inputs, self.outputs = [*program.inputs], [*program.outputs]
        self.olds: dict[Atom, list[Atom]] = defaultdict(list)
        self.users: dict[Atom, list[Atom]] = defaultdict(list)
        self.joins: set[Atom] = set()
        self.puts: list[Atom] = []
        self.resized: dict[Atom, Op] = {}
        self.models: dict[Atom, Atom] = {}
        for op in program.body.walk():
            self.puts += (var for var, _ in placement.puts(op))
            self.puts += op.outputs if has_mesh and sharding.splits(op) else ()
            if gate := op.attrs.pop("when", None):
                self.gates[op.outputs[0]] = gate
            model = None if has_mesh else op.attrs.get("like")
            if model and model.type.shape != op.outputs[0].type.shape:
                self.resized[op.outputs[0]], self.models[op.outputs[0]] = op, model
            for old, new in placement.flows(op):
                self.olds[new].append(old)
                self.users[old].append(new)
                self.joins.update([new] if op.blocks or op.name == "exit" else [])

    def reach(self, seeds: Bits, always: bool, cut: frozenset[Atom] = frozenset()) -> Bits:
        """The bits of the seeds that each value is made from: `always`, or on some path."""
        bits: Bits = dict.fromkeys(self.olds, -always) | seeds
        pending = [*reversed(self.olds)]
        while pending:
            if (new := pending.pop()) in seeds:
                continue
            olds = [x for x in self.olds[new] if new not in cut or x is not self.models[new]]
            found = [bits.get(x, 0) for x in olds if not is_undefined(x)]
            if always and new in self.gates:
                value = 0
            elif always and new in self.joins:
                value = functools.reduce(operator.and_, found, -1)
            else:
                value = functools.reduce(operator.or_, found, 0)
            if value != bits[new]:
                bits[new] = value
                pending += self.users[new]
        return defaultdict(int, bits)

    def may_differ(self) -> bool:
        """Whether any call could need more than `placement` does."""
        seeds = {var: 1 << i for i, var in enumerate((*self.inputs, *self.puts))}
        some, every = (self.reach(seeds, always) for always in (False, True))
        return bool(self.resized) or any(some[x] & ~every[x] for x in self.outputs)


class _Case(NamedTuple):
    """cut: the resized arrays that do not follow their models.

    open: the results that need a flag. committed: if there are any, the inputs that are.
    """

    cut: frozenset[Atom]
    open: tuple[int, ...]
    committed: tuple[Atom, ...]


def _given(inputs: Sequence[Any]) -> Given:
    placed = (not is_tracer(x) and getattr(x, "committed", False) for x in inputs)
    return tuple(not x.is_fully_replicated if flag else None for x, flag in zip(inputs, placed))


def _case(graph: _Graph, given: Given) -> _Case | Refusal:
    ignored = (None, False) if graph.has_mesh else (None,)
    committed = tuple(x for x, kind in zip(graph.inputs, given) if kind not in ignored)
    seeds = dict.fromkeys((*committed, *graph.puts), 1)
    split = graph.reach({x: 1 for x, kind in zip(graph.inputs, given) if kind}, False)
    known = dict(zip(graph.inputs, given))
    answers = {
        new: known[x] if x in known else sharding.is_split(x.type, bool(split[x]))
        for new, x in graph.models.items()
    }
    cut = frozenset(new for new, answer in answers.items() if answer)
    unknown = [new for new, answer in answers.items() if answer is None and split[new]]
    some, every = (graph.reach(seeds, always, cut) for always in (False, True))
    without = graph.reach(seeds, False, cut.union(unknown))
    if any(some[x] != without[x] for x in graph.outputs):
        what = (
            "a result that is like an array in all but shape, if only XLA knows how that is split"
        )
        advice = "Make it with `jnp.full(shape, value, dtype)`, and a `device` if it needs one."
        return Refusal(what, advice, None, graph.resized[unknown[0]].location)
    open = tuple(i for i, x in enumerate(graph.outputs) if some[x] and not every[x])
    if graph.has_mesh:
        open = tuple(i for i in open if sharding.is_split(graph.outputs[i].type, True) is not False)
    return _Case(cut, open, committed if open else ())


def follow(staged: Staged, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Fit `staged` to the way in which this call's inputs are committed."""
    mesh = jax.sharding.get_abstract_mesh()
    if not staged.plan.uses_jax or not placement.matters() or mesh.manual_axes:
        return
    graph = _Graph(staged.program, not mesh.empty)
    if not graph.may_differ() or isinstance(found := staged.match(function, args, kwargs), str):
        return
    cases = functools.cache(functools.partial(_case, graph))
    if isinstance(case := cases(_given(found[0])), Refusal):
        raise case
    staged.match = functools.partial(_match, staged.match, cases, case)
    staged.guards.append(Aspect(_CHANGED))
    for var in case.cut:
        del graph.resized[var].attrs["like"]
    if case.open:
        flags = _add_flags(staged.program, graph, case)
        staged.change_builds(lambda build: functools.partial(_freeing, flags, build))


def _match(match: Matcher, cases: Callable[[Given], Any], case: _Case, *call: Any) -> Any:
    found = match(*call)
    return found if isinstance(found, str) or cases(_given(found[0])) == case else _CHANGED


def _freeing(flags: dict[int, int], build: Build, run: Run) -> Any:
    values: Any = run.values
    for position, flag in flags.items():
        if not is_tracer(values[flag]) and not np.asarray(values[flag]):
            values[position] = placement.whole(values[position])
    return build(run)


def _add_flags(program: Program, graph: _Graph, case: _Case) -> dict[int, int]:
    """Give each open value a bool beside it. For each open result, tell where its flag is."""
    seeds = dict.fromkeys((*case.committed, *graph.puts), 1)
    some, every = (graph.reach(seeds, always, case.cut) for always in (False, True))
    flags: dict[Atom, Atom] = {}
    slots: dict[Op, list[int]] = {}

    def is_open(atom: Atom) -> bool:
        return bool(some[atom] and not every[atom])

    def flag(atom: Atom) -> Atom:
        return flags[atom] if is_open(atom) else Const(BOOL, np.bool_(some[atom]))

    def extend(variables: list[Var], op: Op, skip: int = 0) -> None:
        for slot in slots[op]:
            variables.append(new := Var(BOOL))
            flags[variables[skip + slot]] = new

    def visit(op: Op, before: Writer) -> None:
        skip = int(op.name == "for")
        if op.name == "exit":
            op.inputs += [flag(op.inputs[slot]) for slot in slots[op.attrs["target"]]]
        elif not op.blocks:
            for new in filter(is_open, op.outputs):
                olds = [flags[old] for old, x in placement.flows(op) if x is new and is_open(old)]
                if new in graph.gates:
                    flags[new] = before.apply(jax.lax.and_p, flag(op.inputs[0]), graph.gates[new])
                else:
                    flags[new] = functools.reduce(lambda *x: before.apply(jax.lax.or_p, *x), olds)
        else:
            pairs = enumerate(zip(carried(op), op.outputs))
            slots[op] = [slot for slot, pair in pairs if any(map(is_open, pair))]
            if op.name in LOOPS:
                op.inputs += [flag(op.inputs[skip + slot]) for slot in slots[op]]
                extend(op.blocks[0].params, op, skip)
            for block in op.blocks:
                rewrite(block)
            extend(op.outputs, op)
            # Staging goes on naming a loop's results by its parameters, in attributes.
            flags.update({carried(op)[slot]: flags[op.outputs[slot]] for slot in slots[op]})

    def rewrite(block: Block) -> None:
        done = Writer()
        for op in block.ops:
            visit(op, done)
            done.ops.append(op)
        block.ops = done.ops

    visit(program.root, Writer())
    return {position: len(graph.outputs) + i for i, position in enumerate(slots[program.root])}
