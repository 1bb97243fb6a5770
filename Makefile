PYTHON ?= python3
BIN := .venv/bin
PORT ?= 8888

.PHONY: run test unit e2e load bench soak churn lint format manifests lock

run: .venv/.runtime ## Serve the demo cluster
	$(BIN)/pilotage serve --demo --port $(PORT)

test: .venv/.dev ## Every test, including those against a real control plane
	@$(BIN)/python -m compileall -q app plugins
	$(BIN)/python -m pytest -n 3 --dist worksteal

unit: .venv/.dev ## The quick tests alone
	$(BIN)/python -m pytest -n 2 tests/unit

e2e: .venv/.dev ## The tests against a real control plane alone
	$(BIN)/python -m pytest -n 3 --dist worksteal tests/e2e

load: .venv/.dev ## Run locust headless, and write reports/locust.html. Flags go in ARGS.
	$(BIN)/python -m loadtest.run $(ARGS)

bench: .venv/.dev ## The benchmarks, on a quiet machine. Names and flags go in ARGS.
	@$(BIN)/python -m compileall -q app plugins
	$(BIN)/python -m loadtest.bench $(ARGS)

soak: .venv/.dev ## Ten minutes of churn on a real control plane, watching the memory
	$(BIN)/python -m loadtest.soak

churn: .venv/.dev ## Seeded churn with real controllers, checked for faults. Seeds and flags go in ARGS.
	$(BIN)/python -m tests.support.churn $(ARGS)

manifests: .venv/.dev ## Write the manifests that are made from the chart or from a policy
	$(BIN)/python -m tests.support.chart

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock: $(BIN)/python ## Pin the dependencies again, after a change to pyproject.toml
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev -c requirements.lock -o requirements-dev.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Pilotage needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps -e .
	@touch $@

.venv/.dev: .venv/.runtime requirements-dev.lock
	$(BIN)/python -m pip install --quiet -r requirements-dev.lock
	@touch $@
