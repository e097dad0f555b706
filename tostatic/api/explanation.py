"""`explain`: the source, marked with what became of each branch and loop."""

from __future__ import annotations

import collections
import inspect
import linecache
import textwrap
from collections.abc import Iterator
from types import CodeType

from tostatic.api import reports
from tostatic.api.cache import Cache
from tostatic.api.executable import Executable
from tostatic.backends.kernel.code import Unsupported
from tostatic.base import limits
from tostatic.ir.ops import LOOPS
from tostatic.ir.printer import print_type
from tostatic.ir.program import Program
from tostatic.runtime.guards import Aspect, Subject
from tostatic.stage.core.remarks import Fate
from tostatic.stage.driver import Staged
from tostatic.stage.numbers.open_sizes import Open

_MOST_NAMES = 40
_UNLEARNT = "Some code is left out, until a call has shown what kind of item or result it gets."
Line = tuple[str, int]


class Explanation(str):
    """Shows itself without quotes at a prompt and in a notebook."""

    __repr__ = str.__str__


def explain(executable: Executable, cache: Cache) -> str:
    program, staged = executable.program, executable.staged
    code = getattr(inspect.unwrap(reports.function_inside(cache.function)[0]), "__code__", None)
    lines = [
        *_source(code, _marks(executable)),
        "",
        *_listed("Inputs", [f"{x.name}: {print_type(x.type)}" for x in program.inputs if x.name]),
        *_sizes(staged),
        *_listed("Writes", [write.path for write in staged.plan.writes]),
        *_listed("Guards", _grouped(staged.guards)),
        *_host_calls(program),
        *[_UNLEARNT] * executable.plan.has_unlearnt,
        *_runner(executable),
        f"Programs kept: {len(cache.executables)}.",
    ]
    if cache.reason:
        lines[-1] += f" The last was compiled because {cache.reason}."
    return Explanation("\n".join(lines))


def _sizes(staged: Staged) -> Iterator[str]:
    def described(size: Open) -> str:
        most = "" if size.capacity == limits.OPEN else f" to {size.capacity}"
        return f"{size.name}, from {size.least}{most}"

    if staged.open_sizes:
        yield from _listed("Open sizes", list(map(described, staged.open_sizes)))
    if fixed := [f"{name}, because of {why}" for name, why in staged.fixed_sizes.items() if why]:
        yield from _listed("Sizes that compile each time they change", fixed)


def _host_calls(program: Program) -> list[str]:
    calls = (op for op in program.body.walk() if op.name == "host_call" and op.location)
    names = [f"{x.attrs['function']} (line {x.location.line})" for x in calls if x.location]
    return _listed("Calls of the host", names) if names else []


def _runner(executable: Executable) -> list[str]:
    """What runs it, and why."""
    if executable.preamble:
        kernel = executable.preamble.kernel
        lines = [op.location.line for op in kernel.program.body.walk() if op.location]
        title = f"Run by: a kernel, for NumPy code up to line {lines[-1]}, and then XLA."
    elif isinstance(found := executable.by_kernel, Unsupported):
        what, where = (*found.args, None)[:2]
        title = f"Run by: XLA alone, because of {what}{f' (line {where.line})' if where else ''}."
        ops = executable.by_xla.lowered.program.body.walk()
        loops = {f"line {x.location.line}": 0 for x in ops if x.attrs.get("on_host") and x.location}
        return [title, *(_listed("Loops that stay on the CPU", [*loops]) if loops else [])]
    else:
        kernel, title = found[0], "Run by: a kernel."
    routines = (op for op in kernel.program.body.walk() if op.name == "routine")
    names = [f"{x.attrs['function']} (line {x.location.line})" for x in routines if x.location]
    return [title, *(_listed("NumPy's own routines", names) if names else [])]


def _lines_with(program: Program, names: tuple[str, ...]) -> set[Line]:
    return {op.location[:2] for op in program.body.walk() if op.name in names and op.location}


def _marks(executable: Executable) -> dict[Line, list[str]]:
    """What staging noted, and then what the passes did to the run-time loops."""
    marks: dict[Line, list[str]] = collections.defaultdict(list)
    if executable.preamble:
        changed = {}
    elif isinstance(found := executable.by_kernel, Unsupported):
        final = executable.by_xla.lowered.program
        lines = _lines_with(executable.program, LOOPS) - _lines_with(final, LOOPS)
        changed = dict.fromkeys(lines, "vectorised")
    else:
        changed = {op.location[:2]: "threads" for op in found[0].module.shared if op.location}
    for location, fate in executable.staged.notes:
        text = changed.get(location[:2], fate.value) if fate is Fate.RUN_TIME else fate.value
        if text not in marks[location[:2]]:
            marks[location[:2]].append(text)
    for line in _lines_with(executable.program, ("host_call",)):
        marks[line].append("host")
    return marks


def _source(code: CodeType | None, marks: dict[Line, list[str]]) -> Iterator[str]:
    """The whole of the function, and the marked lines of those that it calls."""
    lines: list[Line] = []
    if code and (rest := linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]):
        count = 1 if code.co_name == "<lambda>" else len(inspect.getblock(rest))
        lines = [(code.co_filename, code.co_firstlineno + i) for i in range(count)]
    previous = ("", 0)
    for line in lines + sorted(set(marks) - set(lines)):
        if line[0] != previous[0]:
            yield f'File "{line[0]}"'
        elif line[1] != previous[1] + 1:
            yield "  ..."
        text, previous = linecache.getline(*line).rstrip(), line
        yield f"{line[1]:5} {', '.join(marks.get(line, ())):>10} | {text}".rstrip()


def _grouped(guards: list[Subject]) -> list[str]:
    """Each name once, with what is checked of it. The call's own form is left out."""
    aspects: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for name, path in (Aspect("value", x) if isinstance(x, str) else x for x in guards):
        aspects[path][name] = None
    return [f"{path} ({', '.join(checked)})" for path, checked in aspects.items() if path]


def _listed(title: str, names: list[str]) -> list[str]:
    names = list(dict.fromkeys(names))
    more = f"; and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    text = f"{title}: {'; '.join(names[:_MOST_NAMES]) or 'none'}{more}."
    return textwrap.wrap(text, 100, subsequent_indent="    ")
