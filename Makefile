PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow lint gpu-check browser

demo: .venv/installed
	$(BIN)/defectfarm demo

test: lint .venv/client/installed browser
	$(BIN)/pytest

test-slow: .venv/dev-installed
	$(BIN)/pytest -m slow

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/installed
	$(BIN)/python -m tests.benchmarks.gpu_check

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python $(PIP_INSTALL) --editable '.[dev]'
	touch $@

# A laptop that only submits jobs.
.venv/client/installed: constraints.txt
	$(PYTHON) -m venv .venv/client
	.venv/client/bin/python $(PIP_INSTALL) 'ray[default]'
	touch $@

# Reports are tested in a real browser.
browser:
	@command -v "$${CHROMIUM:-chromium}" >/dev/null \
		|| (apt-get update -qq && apt-get install -qq -y chromium) \
		|| (echo "Install Chromium, or set CHROMIUM to its path."; exit 1)
