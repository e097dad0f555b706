"""What importing the package loads, and what a type checker sees of it."""

import os
import subprocess
import sys

import tostatic


def test_importing_and_calling_load_no_optional_library_and_change_no_setting(python):
    source = """
        import sys, jax, numpy as np
        before = dict(jax.config.values)
        import tostatic
        assert tostatic.to_static(lambda x: x + 1)(np.ones(2)).dtype == np.float64
        optional = {"flax", "equinox", "optax", "scipy", "IPython", "pytest"}
        print(optional & set(sys.modules), {k: jax.config.values[k] for k in before} == before)
    """
    assert python(source) == "set() True\n"


TYPED = """
from tostatic import to_static

@to_static
def bare(x: int, *, name: str = "") -> float: return x

@to_static(full_graph=False)
def with_options(x: int) -> str: return ""

class Model:
    @to_static
    def step(self, x: int) -> bytes: return b""

    @staticmethod
    @to_static
    def make(x: int) -> bool: return True

a: float = bare(1, name="a")
b: str = with_options(1)
c: bytes = Model().step(1)
d: bytes = Model.step(Model(), 1)
e: bool = Model.make(1)
bare("1")  # wrong
bare(1, title="a")  # wrong
f: int = with_options(1)  # wrong
Model().step("1")  # wrong
Model().step.lower("1")  # wrong
"""


def test_type_checkers_see_the_functions_own_signature(tmp_path):
    (tmp_path / "user.py").write_text(TYPED)
    # Reading JAX's and NumPy's own types would take most of the time.
    skipped = "[mypy-jax.*,numpy.*,scipy.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True"
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nfollow_imports = silent\n{skipped}\n")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "user.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": os.path.dirname(tostatic.__path__[0])},
        capture_output=True,
        text=True,
    )
    found = {int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error" in line}
    wrong = {n for n, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr
