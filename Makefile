PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python $(VERSIONS) --editable

.PHONY: demo test test-slow test-experiments test-matrix results lint docs

demo: $(VENV)/.product
	$(BIN)/miml demo

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-slow: $(VENV)/.test
	$(BIN)/pytest -n 2 -m slow

test-experiments: $(VENV)/.test
	$(BIN)/pytest -n 2 -m slow tests/test_experiments.py

test-matrix:
	$(MAKE) test test-experiments VENV=.venv/jax-0.10 PYTHON=python3.11 VERSIONS='"jax==0.10.*"'
	$(MAKE) test test-experiments VENV=.venv/jax-0.12 PYTHON=python3.12 VERSIONS='"jax==0.12.*"'
	$(MAKE) test test-experiments VENV=.venv/lowest PYTHON=python3.11 VERSIONS=--resolution=lowest-direct

results: $(VENV)/.test $(VENV)/.peers
	$(BIN)/python -m experiments.results $(ONLY)

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv installs in seconds what takes pip minutes.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.product: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.peers: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[$*]"
	touch $@
