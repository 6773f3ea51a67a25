BIN := .venv/bin
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
export LD_LIBRARY_PATH := $(CURDIR)/.venv/lib$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))

.PHONY: demo test test-newest test-oldest bench set-up lock

demo: set-up
	$(BIN)/ctx-perception demo --out demo $(if $(BAG),--recording "$(BAG)")

test:
	$(MAKE) --jobs=2 --output-sync test-newest test-oldest

test-newest: set-up
	$(BIN)/pip install --quiet --no-compile open3d
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest

test-oldest:
	scripts/test_oldest.sh

# DATA holds the sets that docs/figures.md lists. DETR is the file from `export-detr`.
DATA ?= ../shared/data
DETR ?= .venv/detr.onnx
bench: set-up $(DETR)
	$(BIN)/pip install --quiet --no-compile open3d scikit-image
	test -d .venv/peers || $(BIN)/pip install --quiet --no-deps --target .venv/peers 'opencv-contrib-python-headless<5'
	$(BIN)/python benchmarks/speed.py "$(DATA)" "$(DETR)"
	PYTHONPATH=.venv/peers $(BIN)/python benchmarks/kernels.py "$(DATA)"
	$(BIN)/python benchmarks/processes.py "$(DATA)"

.venv/detr.onnx: | set-up
	$(BIN)/pip install --quiet --editable '.[train]'
	$(BIN)/ctx-perception export-detr --out $@

set-up: .venv/ready

.venv/ready: pyproject.toml CMakeLists.txt scripts/set_up.sh $(wildcard requirements/* msg/* srv/*)
	@echo 'Setting up .venv, which takes a few minutes the first time.'
	scripts/set_up.sh
	touch $@

# Needs uv.
lock:
	uv pip compile --quiet pyproject.toml requirements/dev.in requirements/ros.in --extra learn --extra cluster --universal \
		--python-version 3.10 --generate-hashes --no-header --no-annotate -o requirements/lock.txt
