"""Every limit that a user can meet. The guide lists them."""

from __future__ import annotations

from tostatic.errors import Refusal

OPS = 200_000
CHECKED_OPS = 2_000  # Checks for every flag of NumPy's make a program up to twenty times as long.
STEPS = 1_000_000
WASTED_STEPS = 400_000  # In all the stagings that are thrown away. An op counts as several.
HOPEFUL_STEPS = 200_000  # Of those, after a refusal that other guesses may or may not avoid.
RECURSIVE_STEPS = 30_000
NESTING = 100
UNROLLED_TRIPS = 2_000
TYPE_CHANGES = 16
STRINGS = 128
OPTIONS = 256
MIXED_NUMBERS = 5
PROGRAMS = 64
FIRST_ROOM = 64  # The capacity of an open size in the first program of a file that pads.
LARGER_PROGRAMS = 11  # Those that `save` adds to the first, each with more room.
STATE_FORMS = 8  # Those of a saved program's state that differ in more than sizes.
RESULT_FORMS = 8  # The kinds of result that one call of the host may give.
RESULT_ITEMS = 1024  # A nest with more parts stays on the host. A list of numbers is one.
REPLAY_BYTES = 2**23  # What memory keeps of the items of iterators, in case of a retry.
SPILL_BYTES = 2**32  # What a temporary file keeps of them.
GROWTH_BYTES = 2**32
OPEN = 2**29 + 1  # The capacity of an open size, in a kernel.
SHORT_AXIS = 32  # Such an axis may be fixed again, while longer ones stay open.
WORN_SIZES = 8  # The sizes for which a program of open sizes may give way to fixed ones.
TIED_SIZES = 10  # Run-time sizes in one call that needs some of them to agree.
SIZE_TRIALS = 300  # Fixed shapes that are tried, to find which of them must.
BROADCAST_CASES = 16  # Ways in which they may broadcast. Each is compiled.
QUIET_SECONDS = 10  # Staging that takes longer says where it is.
LOCK_SECONDS = 1.0  # A call that waits once or twice as long lends out the locks that it holds.
SYNTAX_FRAMES = 10_000  # Added to Python's recursion limit while a deep tree is rewritten.

TOO_LARGE = f"a list or array would grow past the limit of {GROWTH_BYTES:,} bytes"
_PROBLEMS = {
    "OPS": (
        f"a function that unrolls to more than {OPS:,} operations",
        "Loop over an array or a range in place of a long list, so that the loop stays a loop.",
    ),
    "CHECKED_OPS": (
        f"floating-point checks for more than {CHECKED_OPS:,} operations",
        "Set the modes that it needs inside the function.",
    ),
    "STEPS": (
        f"a function that makes over {STEPS:,} assignments and objects while it is staged",
        "Compute what depends on no array before the call, or in a memoised function.",
    ),
    "WASTED_STEPS": (
        "code that had to be staged too many times over, because its variables keep taking new "
        "types or shapes, or because its loops lie deep within one another",
        "Give each variable its final type and shape before the loop, as with `0.0` for a sum of "
        "floats. Or compile an inner function alone, and leave the outer loop to Python.",
    ),
    "RECURSIVE_STEPS": (
        f"a recursive function whose body takes over {RECURSIVE_STEPS:,} steps to stage",
        "Give it arrays and numbers in place of objects that differ from call to call.",
    ),
    "NESTING": (
        f"calls, branches and loops nested more than {NESTING} deep, as when a generator loops "
        "over itself, or a function calls itself through `grad` or `vmap`, to a run-time depth",
        "Use `yield from` or return a list, and apply a transformation outside the recursion.",
    ),
    "UNROLLED_TRIPS": (
        f"a loop that must be unrolled, and has over {UNROLLED_TRIPS:,} trips or no end in sight",
        "Keep the shapes and types of its variables the same from trip to trip.",
    ),
    "STATE_FORMS": (
        f"state that changes from call to call among over {STATE_FORMS} types, keys or constants",
        "Give it the form that it will keep, or call the function until it has that.",
    ),
    "CALL_CHANGES": (
        "a recursive function whose arguments or results take a new shape or type at every depth",
        "Keep those the same from call to call.",
    ),
    "TYPE_CHANGES": (
        "a loop whose variables take a new shape or type on every trip",
        "Keep the shapes and types of its variables the same from trip to trip.",
    ),
}


def exceeded(limit: str) -> Refusal:
    refusal = Refusal(*_PROBLEMS[limit])
    refusal.is_limit = not limit.endswith("_CHANGES")
    return refusal
