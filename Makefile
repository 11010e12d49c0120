PYTHON ?= python3
BIN := .venv/bin
# The tests start dozens of processes, which share one compilation of the source.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

.PHONY: run test test-system test-all test-slow test-mjwarp test-backbones test-lerobot test-isaaclab metaworld gpu-check lint docs install

run: install
	$(BIN)/python train.py task=PandaGraspDumbbell train=MaskPPO_MaskattL recipe=quick

test: install
	$(PYTEST) --dist worksteal -m 'not slow and not system'

test-system: install
	$(PYTEST) --dist worksteal -m 'system and not slow'

test-all: install
	$(PYTEST) --dist worksteal -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

test-mjwarp: install
	.ci/mjwarp

test-backbones: install
	.ci/backbones

test-lerobot:
	.ci/lerobot

test-isaaclab:
	.ci/isaaclab

metaworld:
	benchmarks/meta_world/run out/metaworld

gpu-check: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "PyTorch finds no GPU here.")'
	mkdir -p runs
	$(BIN)/python -m isaac_maskppo.bench.gpu_check runs/gpu-check.json
	$(BIN)/python -m pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typecheck && mkdir -p build/typecheck
	cp -R isaac_maskppo build/typecheck && cp -R assets cfg tasks build/typecheck/isaac_maskppo
	cd build/typecheck && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache
	cd build/typecheck && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build

.venv-docs/installed: docs/requirements.txt
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/python -m pip install --quiet --requirement $<
	touch $@

install: .venv/installed

.venv/installed: setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "MuJoCo needs Python 3.11 or later. Try: make run PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
