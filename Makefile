BIN := .venv/bin
# uv finds or fetches the Python that .python-version names. Without one, we install our own.
OWN_UV := $(shell uv --version >/dev/null 2>&1 || echo .uv/bin/uv)
UV := $(or $(OWN_UV),uv)
# Without bytecode, which some environments forbid Python to write, each worker starts seconds later.
INSTALL := $(UV) pip install --quiet --compile-bytecode --constraint constraints.txt

.PHONY: demo test test-slow lint gpu-check programs servers

demo: .venv/installed
	$(BIN)/defectfarm demo

test: lint .venv/client/installed programs servers
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: .venv/dev-installed node_modules/installed .venv/client/installed programs servers
	$(BIN)/pytest -m slow --timeout 1800

lint: .venv/dev-installed node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint lib eslint.config.js

gpu-check: .venv/installed
	$(BIN)/python -m tests.benchmarks.gpu_check

# From outside the checkout, where pyenv would insist on a Python that it may not have.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(OWN_UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --python .venv --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(INSTALL) --python .venv --editable '.[dev]'
	touch $@

# ESLint, and axe-core for the tests of the pages.
node_modules/installed: package.json
	npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

# A laptop that only submits jobs.
.venv/client/installed: .venv/pyvenv.cfg constraints.txt
	$(UV) venv --quiet --clear .venv/client
	$(INSTALL) --python .venv/client 'ray[default]'
	touch $@

# Pages are tested in a real browser, and open ports from a second network namespace.
programs:
	@(command -v "$${CHROMIUM:-chromium}" && command -v ip) >/dev/null \
		|| (apt-get update -qq && apt-get install -qq -y chromium iproute2) \
		|| (echo "Install iproute2 and Chromium. CHROMIUM can name the browser's path."; exit 1)

# The test hosts share a bucket, and `ray up` reaches them over SSH.
servers: .venv/pyvenv.cfg
	@test -x .venv/servers/bin/weed || ! command -v micromamba >/dev/null \
		|| micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/servers" \
			--override-channels --channel conda-forge openssh rsync seaweedfs
