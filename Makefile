PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

# Where these helpers exist they provide a Docker engine and a Kubernetes cluster; elsewhere
# the tests use your own.
WITH_DOCKER ?= $(if $(wildcard ../shared/with-docker),../shared/with-docker .ci/with-this-python)
WITH_KUBERNETES ?= $(wildcard ../shared/with-kubernetes-node)

# Or each of the processes that the tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup run test test-slow test-peers test-compose test-kubernetes
.PHONY: lint fuzz proto benchmark

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

run: setup
	$(BIN)/byzmarina run

test: setup
	$(BIN)/pytest -q -n 2 --dist loadgroup

test-slow: setup
	$(BIN)/pytest -q -n 2 --dist loadgroup -m slow

test-peers: setup
	$(BIN)/pytest -q -m peers

test-compose: setup
	$(WITH_DOCKER) $(BIN)/pytest -q -m docker tests/deploy

# The first line lets the helper install its tools, since the engine's network has no route out.
test-kubernetes: setup
	$(WITH_KUBERNETES) true
	$(WITH_DOCKER) $(WITH_KUBERNETES) $(BIN)/pytest -q -m kubernetes tests/deploy

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: setup
	$(BIN)/pip install --quiet atheris
	$(BIN)/python tests/maths/fuzz_wire.py -max_total_time=60 -max_len=512

proto:
	proto/generate.sh proto

benchmark: setup
	$(BIN)/python -m benchmarks
