PYTHON ?= python3
MATRIX ?= matrices/demo.yaml
ARTIFACT ?= artifacts/SmolLM2-135M-Instruct/gguf-Q4_K_M
ARGS ?=
WORKERS ?= 2
BIN := .venv/bin
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --maxschedchunk 1
COMPOSE = $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)
export MATRIX

.PHONY: help demo matrix images up serve test test-all test-cluster soak gpu-check lint bench bench-cluster clean

help: ## Show these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

demo: .venv/installed ## Build and verify SmolLM2-135M-Instruct as Q8_0 and Q4_K_M
	$(BIN)/modelfarm build matrices/demo.yaml $(ARGS)

matrix: .venv/installed ## Build your own: make matrix MATRIX=my.yaml ARGS=--no-imatrix
	$(BIN)/modelfarm build "$$MATRIX" $(ARGS)

images: .venv/installed ## Install the default toolchains ahead of time
	$(BIN)/modelfarm images build $(ARGS)

up: .venv/installed ## Build MATRIX under Docker Compose, into the volume modelfarm-artifacts
	$(BIN)/modelfarm images base
	$(COMPOSE) up --build --exit-code-from builder

serve: export ARTIFACT := $(ARTIFACT)
serve: .venv/installed $(if $(findstring --ui,$(ARGS)),.venv/ui) ## Serve the demo's Q4_K_M, or: make serve ARTIFACT=artifacts/my/gguf-Q8_0 ARGS=--ui
	$(BIN)/modelfarm serve "$$ARTIFACT" $(ARGS)

test: .venv/developing ## Run the tests; those that need Docker skip without it
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: .venv/developing ## Run the slow tests too
	$(PYTEST) $(ARGS)

test-cluster: .venv/developing ## Break a farm of three workers and S3 on a private network; needs root and Docker
	@[ "$$(id -u)" = 0 ] || { echo "Network namespaces need root." >&2; exit 1; }
	ip -Version && docker version --format 'Docker {{.Server.Version}}'
	$(BIN)/pytest tests/test_cluster_network.py tests/test_cluster_images.py $(ARGS)

soak: .venv/developing ## Kill 50 builds at seeded random moments, and compare each resumed one with an undisturbed one
	$(BIN)/python scripts/soak.py $(ARGS)

gpu-check: .venv/installed ## Build and verify a small model on every NVIDIA toolchain that fits this machine's GPU
	$(BIN)/python scripts/gpu_check.py $(ARGS)

lint: .venv/developing ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/developing ## Time modelfarm beside upstream's tools; ARGS=small for the short cases
	$(BIN)/python scripts/bench.py $(ARGS)

bench-cluster: .venv/developing ## Time two workers against one, and 2,000 simulated steps on 50
	$(BIN)/python scripts/bench_cluster.py $(ARGS)

clean: ## Remove the virtual environment and tool caches; artifacts, the store and images stay
	rm -rf .venv dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/ui: .venv/installed
	$(BIN)/pip install --quiet --editable '.[ui]'
	@touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
