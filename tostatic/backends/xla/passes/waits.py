"""Spares an accelerator its waits for the host.

The host drives branches and loops. For each test it waits until the device has finished, and reads
a flag. Only a loop whose count is known while compiling needs no test.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jax import lax

from tostatic.backends.xla.passes.branches import replace_branches, run_both, selected
from tostatic.backends.xla.passes.host_loops import on_device
from tostatic.backends.xla.passes.predication import is_harmless
from tostatic.backends.xla.passes.timing import ACCELERATOR
from tostatic.ir.ops import BOOL, INT, LOOPS, can_fail, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import (
    FALSE,
    TRUE,
    Renaming,
    Writer,
    cloned,
    close,
    fresh,
    integer,
    number,
    rename,
)

_QUICK = 2 * ACCELERATOR.test  # A branch that is left becomes a loop, which is tested twice.
_UNHEEDED = 0.5  # The seconds for which trips may go on after a failure.


def flatten_quick_branches(program: Program) -> Program:
    """Runs both arms where that takes less time than asking which."""

    def flatten(op: Op, out: Writer) -> list[Atom] | None:
        ops = [x for arm in op.blocks for x in arm.ops]
        if not all(map(is_harmless, ops)):
            return None
        choosing = ACCELERATOR.element * selected(op)
        seconds = max(ACCELERATOR.seconds(arm.ops) for arm in op.blocks) + choosing
        return run_both(op, out) if seconds <= _QUICK else None

    renamed: Renaming = {}
    for block in on_device(program.body):
        replace_branches(block, flatten, renamed)
    rename(program.body.ops, renamed)
    return program


def run_to_the_end(program: Program) -> Program:
    """A counted loop that only an exception can end makes all its trips, the rest for nothing.

    A long one is tested after each stretch of trips, so that the exception does not come late.
    """
    may_fail = any(can_fail(op) or op.attrs.get("only_raises") for op in program.body.walk())
    return _replace_loops(program, _without_tests) if may_fail else program


def rotate_breaks(program: Program) -> Program:
    """Makes the test of a `break` that of its loop, by moving what precedes it to the trip before.

    That part must be harmless, since the last trip now runs it for nothing.
    """
    return _replace_loops(program, _rotated)


def _replace_loops(
    program: Program, replace: Callable[[Op, Writer], Sequence[Atom] | None]
) -> Program:
    for block in on_device(program.body):
        out, renamed = Writer(), Renaming()
        for op in block.ops:
            rename([op] if renamed else [], renamed)
            is_ours = op.name in LOOPS and not op.attrs.get("on_host")
            if is_ours and (values := replace(op, out)) is not None:
                renamed.update(zip(op.outputs, values))
            else:
                out.ops.append(op)
        block.ops = out.ops
    return program


def _leaving_arm(op: Op, going: Atom) -> int | None:
    """The arm of a branch after which `going` is false, if it has one."""
    if op.name != "if":
        return None
    if going in op.outputs:
        ends = [number(arm.ops[-1].inputs[op.outputs.index(going)]) for arm in op.blocks]  # type: ignore[arg-type]
        return ends.index(False) if False in ends else None
    return 1 if going is op.inputs[0] else None


def _needs_no_test(block: Block, going: Atom) -> bool:
    """Whether all is harmless, once the branches that end the loop have run both arms."""

    def is_simple(op: Op) -> bool:
        if _leaving_arm(op, going) is None:
            return is_harmless(op) and not op.attrs.get("on_host")
        ends = (dict[Atom, Atom](zip(op.outputs, arm.ops[-1].inputs)) for arm in op.blocks)
        return all(_needs_no_test(arm, end.get(going, going)) for arm, end in zip(op.blocks, ends))

    return all(map(is_simple, block.ops))


def _flatten_all(block: Block) -> None:
    renamed: Renaming = {}
    for inner in on_device(block):
        replace_branches(inner, run_both, renamed)
    rename(block.ops, renamed)


def _without_tests(loop: Op, out: Writer) -> Sequence[Atom] | None:
    body, count = loop.blocks[0], number(loop.inputs[0]) if loop.name == "for" else None
    is_whole = rewriting.never_breaks(loop)
    if not count or count < 0 or not (is_whole or loop.attrs.get("only_raises")):
        return None
    if not _needs_no_test(body, body.ops[-1].inputs[0]):
        return None
    most = min(count, int(_UNHEEDED / (ACCELERATOR.seconds(body.ops) + ACCELERATOR.launch)))
    stretch = next((n for n in range(most, 1, -1) if count % n == 0), 1)
    if stretch == 1:
        return None
    counter, *params = body.params
    if not is_whole:
        trip, real = Writer(), (body.ops[:-1], body.ops[-1].inputs)
        values = trip.branch(params[0], real, ([], [FALSE, *params[1:]]), like=params)
        body.ops = trip.ops
        close(loop, body, values)
        _flatten_all(body)
    attrs = {**loop.attrs, "heeds_failures": False}
    if stretch == count:
        return _counted(count, loop.inputs[1:], body, attrs, out)
    turn, state, inner, head = Var(INT), [*map(fresh, params)], Writer(), Writer()
    body.params[0], start = Var(INT), inner.apply(lax.mul_p, turn, integer(stretch))
    rename(body.ops, {counter: head.apply(lax.add_p, start, body.params[0])})
    body.ops[:0] = head.ops
    values = _counted(stretch, state, body, attrs, inner)
    outer = Op("for", [integer(count // stretch), *loop.inputs[1:]], [*map(fresh, params)])
    outer.attrs, outer.blocks = loop.attrs, [Block([turn, *state], inner.ops)]
    close(outer, outer.blocks[0], values)
    out.ops.append(outer)
    return outer.outputs


def _counted(
    count: int, initial: Sequence[Atom], body: Block, attrs: dict[str, object], out: Writer
) -> list[Var]:
    """A loop that carries the condition of `body` as any other value."""
    counter, *params = body.params
    block, outputs = Block([counter, Var(BOOL), *params], body.ops[:-1]), [*map(fresh, params)]
    out.ops.append(
        Op("for", [integer(count), TRUE, *initial], [Var(BOOL), *outputs], attrs, [block])
    )
    close(out.ops[-1], block, [TRUE, *body.ops[-1].inputs])
    return outputs


def _rotated(loop: Op, out: Writer) -> Sequence[Atom] | None:
    body, params, is_counted = loop.blocks[0], carried(loop), loop.name == "for"
    *ops, exit = body.ops
    at = next((i for i, op in enumerate(ops) if not is_harmless(op)), None)
    if at is None or (leaving := _leaving_arm(ops[at], exit.inputs[0])) is None:
        return None
    head, branch, tail = ops[:at], ops[at], ops[at + 1 :]
    seconds = ACCELERATOR.seconds(head)
    if seconds > max(_QUICK, ACCELERATOR.seconds([branch]) / 4):
        return None
    if any(op.blocks or op.name == "host_call" for op in tail):  # It is written out twice.
        return None

    # What passes from the head to the rest. An array that the head updates keeps its slot.
    read = rewriting.free_in([branch, *tail, exit])
    made = {*(var for op in head for var in op.outputs), *body.params[:is_counted]}
    passed, state = [x for x in read if x in made], list[Var](params)
    for new, old in rewriting.origins(Block(ops=head)).items():
        if new in passed and old in state and old not in read and isinstance(new, Var):
            state[state.index(old)] = new  # type: ignore[arg-type]
            passed.remove(new)
    between = [*state, *passed]

    def begin(trip: Atom, values: Sequence[Atom], out: Writer) -> list[Atom]:
        """Whether the rest of this trip is to run, whether it is to leave, and `between`."""
        going, arm = values[0], Writer()
        if is_counted:
            going = out.both(going, out.apply(lax.lt_p, trip, loop.inputs[0]))
        new: Renaming = dict(zip(body.params, [*[trip] * is_counted, *values]))
        arm.ops = cloned(head, new)
        condition = new.get(branch.inputs[0], branch.inputs[0])
        flags = [arm.apply(lax.not_p, condition), condition][:: -1 if leaving else 1]
        reached = [*flags, *(new[x] for x in between)]
        skipped = [FALSE, FALSE, *values, *(Const(x.type) for x in passed)]
        (whole := Writer()).branch(going, (arm.ops, reached), ([], skipped), like=reached)
        return run_both(whole.ops[0], out)

    def finish(which: int, new: Renaming) -> tuple[list[Op], list[Atom]]:
        *ops, end = branch.blocks[which].ops
        ops = cloned(ops, new)
        new[branch.inputs[0]] = FALSE if which else TRUE
        new.update(zip(branch.outputs, [new.get(x, x) for x in end.inputs]))
        return ops + cloned(tail, new), [new.get(x, x) for x in exit.inputs]

    first = begin(integer(0), loop.inputs[is_counted:], out)
    counter, trip = Var(INT), Writer()
    block = Block([*[counter] * is_counted, Var(BOOL), Var(BOOL), *map(fresh, between)])
    given: Renaming = dict(zip(between, block.params[is_counted + 2 :]))
    given.update(dict.fromkeys(body.params[:is_counted], counter))
    trip.ops, values = finish(1 - leaving, given)
    following = begin(
        trip.apply(lax.add_p, counter, integer(1)) if is_counted else TRUE, values, trip
    )
    outputs, block.ops = [*map(fresh, block.params[is_counted:])], trip.ops
    inputs = [*loop.inputs[:is_counted], *first]
    out.ops.append(Op(loop.name, inputs, outputs, loop.attrs, [block], loop.location))
    close(out.ops[-1], block, following)
    left = finish(leaving, dict(zip(between, outputs[2:])))
    return out.branch(outputs[1], left, ([], outputs[2 : 2 + len(state)]), like=params)
