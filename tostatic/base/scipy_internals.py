"""What is private to SciPy. Its functions are converted, like the preludes that call them."""

from __future__ import annotations

from typing import Any


def options_of_lsoda(solver: Any) -> tuple[Any, Any]:
    """The user's Jacobian or None; and what has the tolerances, the steps and the messages."""
    problem = solver._lsoda_solver
    return problem.jac, problem._integrator
