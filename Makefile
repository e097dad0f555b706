PYTHON ?= $(shell command -v python3.11 || command -v python3)
# The newest Python on the PATH or in pyenv for which the tests' packages exist: 3.15 lacks onnxruntime.
NEWEST_PYTHON ?= $(shell for minor in 14 13 12; do \
	for python in python3.$$minor $${PYENV_ROOT:-$$HOME/.pyenv}/versions/3.$$minor.*/bin/python; do \
	$$python -c '' 2>/dev/null && echo $$python && exit; done; done)
WORKERS ?= 2
TESTS ?= tests
EVERY ?= 1
PYTEST = -m pytest -n $(WORKERS) --dist worksteal
# Most of what pip would compile is never imported. The rest is compiled once, on its first import,
# and not again by each of the hundreds of processes that the tests start.
INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-newest test-3.15 test-all accelerators lint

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

# Compiles for an H100 and lowers for a TPU, with neither present. EVERY=20 takes one case in 20.
ifeq ($(filter Linux-x86_64 Linux-aarch64,$(shell uname -s)-$(shell uname -m)),)
accelerators:
	@echo "Nothing is compiled for a GPU: NVIDIA's compiler has no wheels for this platform."
else
accelerators: .venv-cuda/.has-compiler
	JAX_PLATFORMS=cpu .venv-cuda/bin/python -m pytest tests/accelerators/test_h100.py
	.venv-cuda/bin/python -m tests.accelerators.sweep --every $(EVERY)
endif

lint: .venv/.has-tests
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv-newest/bin/python:
	$(or $(NEWEST_PYTHON),$(error set NEWEST_PYTHON to Python 3.12, 3.13 or 3.14)) -m venv .venv-newest

.venv-3.15/bin/python:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-3.15" --channel conda-forge python=3.15 pip

# It sees the packages of .venv, and adds XLA's GPU compiler and ptxas. CUDA's libraries, which only
# a run needs, are left out.
.venv-cuda/.has-compiler: .venv/.has-tests
	.venv/bin/python -m venv --clear --without-pip .venv-cuda
	.venv/bin/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		>"$$(.venv-cuda/bin/python -c 'import site; print(site.getsitepackages()[0])')/tests.pth"
	version=$$(.venv/bin/python -c 'import jaxlib; print(jaxlib.__version__)'); \
	.venv-cuda/bin/python $(INSTALL) --no-deps jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version \
		'nvidia-cuda-nvcc==13.*' 'nvidia-nvvm==13.*'
	@touch $@

%/.has-package: pyproject.toml | %/bin/python
	$*/bin/python $(INSTALL) --editable .
	@touch $@

%/.has-tests: pyproject.toml | %/bin/python
	$*/bin/python $(INSTALL) --editable '.[test]'
	@touch $@
