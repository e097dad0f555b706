"""Proves on the standard library that conversion changes nothing. Needs only gast and astor.

    python -m tests.transpile.prove_on_stdlib suites [NAME ...]
    python -m tests.transpile.prove_on_stdlib print [FILE ...]

`suites` runs CPython's own `test.test_NAME` twice: as it is, and with every function of the test
module and of the module under test converted. It needs a Python that has the `test` package.
`statistics` runs only when named: converted, its numerical tests take many minutes.
`print` converts and prints each function in the library, and parses the text again.
"""

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import types
import unittest
from fnmatch import fnmatch
from pathlib import Path

from tests import ROOT

# The transpiler alone, without the package's `__init__`, which needs JAX.
sys.modules["tostatic"] = types.ModuleType("tostatic")
sys.modules["tostatic"].__path__ = [str(ROOT / "tostatic")]
real_code = importlib.import_module("tests.transpile.real_code")

LANGUAGE = """
    grammar scope generators patma with exceptions super named_expressions augassign class
    coroutines asyncgen yield_from except_star exception_variations raise fstring keywordonlyarg
    positional_only_arg decorators dictcomps listcomps compare bool binop contains iter opcodes
    type_params type_aliases tstring
""".split()  # noqa: SIM905
LIBRARIES = """
    argparse base64 bisect calendar collections colorsys configparser contextlib copy csv
    dataclasses difflib enum fnmatch fractions functools getopt gettext graphlib heapq ipaddress
    json operator optparse plistlib posixpath pprint quopri random reprlib shlex string
    textwrap tomllib urlparse htmlparser
""".split()  # noqa: SIM905
MODULES = {"urlparse": "urllib.parse", "htmlparser": "html.parser"}
KNOWN_DIFFERENCES = Path(__file__).with_name("known_differences.txt")


def run_suite(name, converted, report):
    tests = importlib.import_module(f"test.test_{name}")
    unittest.defaultTestLoader.loadTestsFromModule(tests)  # imports a package's modules
    packages = [tests.__name__] + [MODULES.get(name, name)] * (name not in LANGUAGE)
    swap = real_code.Swap()
    for module_name, module in list(sys.modules.items()) if converted else []:
        if any(f"{module_name}.".startswith(f"{package}.") for package in packages):
            swap.prepare(module)
    swap.apply()
    if converted:  # Each nested block is a call.
        sys.setrecursionlimit(sys.getrecursionlimit() * 2)
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(tests).run(result)
    failed = {
        getattr(test, "test_case", test).id(): text
        for test, text in result.failures + result.errors
    }
    ran = result.testsRun - len(result.skipped)
    Path(report).write_text(json.dumps([ran, len(swap.converted), swap.refused, failed]))


def in_new_process(name, converted):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", __spec__.name, "one", name, "x" * converted, report]
        settings = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
        return (
            json.loads(report.read_text()) if report.exists() else [0, 0, [], {name: done.stderr}]
        )


def suites(names):
    known = [line for line in KNOWN_DIFFERENCES.read_text().splitlines() if line[:1] not in "#"]
    tests = functions = expected = unexpected = 0
    for name in names or LANGUAGE + LIBRARIES:
        if not importlib.util.find_spec(f"test.test_{name}"):
            continue
        ran, count, refused, failed = in_new_process(name, True)
        if failed and ran:
            for test in in_new_process(name, False)[3]:
                failed.pop(test, None)
        new = {
            test: text
            for test, text in failed.items()
            if not any(fnmatch(short(test), k) for k in known)
        }
        print(f"{name}: {ran} tests, {count} functions, {len(failed)} differ", flush=True)
        for test, text in new.items():
            print(f"  DIFFERS {short(test)}\n    {text.strip()[-1500:]}")
        for what in refused:
            print(f"  REFUSED {what}")
        tests, functions = tests + ran, functions + count
        expected, unexpected = expected + len(failed) - len(new), unexpected + len(new)
    print(
        f"{tests} tests, {functions} functions, {expected} known and {unexpected} new differences"
    )
    return unexpected


def short(test):
    """A test's module and method: classes are renamed from one Python to the next."""
    parts = test.removeprefix("test.").split(".")
    return f"{parts[0]}.{parts[-1]}"


def printing(files):
    library = Path(sysconfig.get_path("stdlib"))
    others = {"test", "tests", "site-packages", "idlelib", "lib2to3"}
    everything = [p for p in library.rglob("*.py") if not others & {*p.relative_to(library).parts}]
    everything += [p for name in LANGUAGE for p in library.glob(f"test/test_{name}.py")]
    count = faults = 0
    for path in map(Path, files) if files else sorted(everything):
        try:
            for function in real_code.functions_in_file(path):
                count += 1
                real_code.check_printing(function)
        except (Exception, real_code.Refusal) as error:
            faults += 1
            print(f"{path}: {error!r}"[:400], flush=True)
    print(f"{count} functions converted and printed, {faults} faults")
    return faults


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["one", name, converted, report]:
            run_suite(name, converted, report)
        case ["suites", *names]:
            sys.exit(bool(suites(names)))
        case ["print", *files]:
            sys.exit(bool(printing(files)))
        case _:
            sys.exit(__doc__)
