"""Every conformance case in an accelerator's form: run on the CPU and compared with plain Python,
compiled for an H100, and lowered for a TPU. A loop that copies a large array fails too.
"""

import argparse
import collections
import os
import re
import sys
from pathlib import Path

from tests.conformance import run

CASES = Path(run.__file__).with_name("cases")
# Only a kernel has NumPy's own sums.
KERNELS_ONLY = CASES / "memory" / "arithmetic.py"


def judge(path, name):
    from tests.accelerators import absent, hlo
    from tests.conformance import quick
    from tostatic.backends.xla.lowering import XlaProgram

    # NumPy code goes to an accelerator only if the user has chosen that.
    with absent.as_for("gpu", is_chosen=not path.name.startswith("jax_")) as forms:
        verdict, detail = quick.judge(path, name)
    if verdict not in ("pass", "uncompiled"):  # How often it compiles is not the question here.
        return verdict, detail
    if not forms:
        return "pass", "refused"
    form = forms[-1]
    if re.search(r"callback|debug_print", str(form.program)):  # JAX's own, which needs a device.
        return "pass", "not_compiled"
    text = absent.compiled_for_h100(form)
    absent.lowered_for_tpu(XlaProgram(form.program, type(form.target)(True, platform="tpu")))
    if copies := hlo.copies_in_loops(text):
        return "copies", " ".join(copies)
    return "pass", "calls_host" * ("python_gpu_callback" in text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[CASES])
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    parser.add_argument("-v", action="store_true", help="list passing cases too")
    parser.add_argument("--every", type=int, default=1, help="take one case in so many")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    cases = [x for x in run.find_cases(options.paths, options.k) if x[0] != KERNELS_ONLY.resolve()]
    verdicts = run.verdicts(cases[:: options.every], "tests.accelerators.sweep:judge", 600)
    counts, notes = collections.Counter(), collections.Counter()
    for path, name, verdict, detail in verdicts:
        counts["passed" if verdict == "pass" else "failed"] += 1
        notes.update(detail.split() if verdict == "pass" else ())
        if options.v or verdict != "pass":
            print(f"{verdict:8} {path.stem}::{name}  {' '.join(detail.split()):.400}", flush=True)
    print(
        f"Not compiled: {notes['refused']} refused as the case allows, and {notes['not_compiled']} "
        f"with a callback of JAX's. Compiled with a stand-in for the host: {notes['calls_host']}."
    )
    print(f"accelerators: {counts['passed']} passed, {counts['failed']} failed")
    return bool(counts["failed"] or not counts)


if __name__ == "__main__":
    sys.exit(main())
