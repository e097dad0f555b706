PYTHON ?= $(shell command -v python3.11 || command -v python3)
# The newest Python on the PATH or in pyenv.
NEWEST_PYTHON ?= $(shell for minor in 15 14 13 12; do \
	for python in python3.$$minor $${PYENV_ROOT:-$$HOME/.pyenv}/versions/3.$$minor.*/bin/python; do \
	$$python -c '' 2>/dev/null && echo $$python && exit; done; done)
WORKERS ?= 2
TESTS ?= tests
PYTEST = -m pytest -n $(WORKERS) --dist worksteal
# Most of what pip would compile is never imported. The rest is compiled once, on its first import,
# and not again by each of the hundreds of processes that the tests start.
INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-newest test-3.15 test-all lint

demo: .venv/.has-package
	.venv/bin/python examples/quickstart.py

test: .venv/.has-tests
	.venv/bin/python $(PYTEST) --durations 20 $(TESTS)

test-quick: .venv/.has-tests
	.venv/bin/python $(PYTEST) --quick $(TESTS)

test-newest: .venv-newest/.has-tests
	.venv-newest/bin/python $(PYTEST) $(TESTS)

# What Python has added since 3.11. It takes no test extras, so JAX is the very newest too.
test-3.15: .venv-3.15/.has-package
	.venv-3.15/bin/python $(INSTALL) pytest
	.venv-3.15/bin/python -m pytest tests/stage/python/test_newer_python.py

test-all: test test-newest

lint: .venv/.has-tests
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv-newest/bin/python:
	$(or $(NEWEST_PYTHON),$(error set NEWEST_PYTHON to Python 3.12 or later)) -m venv .venv-newest

.venv-3.15/bin/python:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-3.15" --channel conda-forge python=3.15 pip

%/.has-package: pyproject.toml | %/bin/python
	$*/bin/python $(INSTALL) --editable .
	@touch $@

%/.has-tests: pyproject.toml | %/bin/python
	$*/bin/python $(INSTALL) --editable '.[test]'
	@touch $@
