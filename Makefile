BIN := .venv/bin
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
export LD_LIBRARY_PATH := $(CURDIR)/.venv/lib$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))
# Without bytecode, each of the tests' processes would parse its libraries anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-oldest test-training test-install kernels lint bench set-up lock

demo: set-up
	$(BIN)/ctx-perception demo --out demo $(if $(BAG),--recording "$(BAG)")

# The parts run side by side, so none may spin while it waits.
test:
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(MAKE) --jobs=4 --output-sync test-newest test-training test-oldest lint

# Compiled once, for all the tests' workers.
kernels: set-up
	$(BIN)/python test/preloaded.py

# The nodes' tests mostly wait, so there are more workers than cores.
test-newest: kernels
	$(BIN)/python -m uv pip install --quiet open3d rerun-sdk
	$(BIN)/python -m pytest --numprocesses=3 --dist=worksteal -m 'not torch'

test-oldest:
	scripts/test_install.sh oldest

test-install:
	scripts/test_install.sh newest

lint: set-up
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PyTorch takes gigabytes, so it has a venv of its own. The import keeps its tests from skipping.
test-training: kernels
	$(BIN)/python -m uv venv --quiet --allow-existing --python $(BIN)/python .venv/training
	$(BIN)/python -m uv pip freeze --quiet --exclude-editable --python $(BIN)/python | grep -i -E '^num(ba|py)==' | \
		$(BIN)/python -m uv pip install --quiet --python .venv/training --constraint - \
		--editable '.[train,learn]' --requirement requirements/dev.in
	.venv/training/bin/python -c 'import timm, torch, transformers'
	.venv/training/bin/python -m pytest -m torch test/training

# DATA holds the sets that docs/figures.md lists. DETR is the file from `export-detr`.
DATA ?= ../shared/data
DETR ?= .venv/detr.onnx
YOLO ?= .venv/yolo/yolo11n-seg.onnx
bench: set-up $(DETR) $(YOLO)
	$(BIN)/pip install --quiet --no-compile open3d scikit-image
	test -d .venv/peers || $(BIN)/pip install --quiet --no-deps --target .venv/peers 'opencv-contrib-python-headless<5'
	$(BIN)/python benchmarks/speed.py "$(DATA)" "$(DETR)" "$(YOLO)"
	PYTHONPATH=.venv/peers $(BIN)/python benchmarks/kernels.py "$(DATA)"
	$(BIN)/python benchmarks/processes.py "$(DATA)"

.venv/detr.onnx: | set-up
	$(BIN)/pip install --quiet --editable '.[train]'
	$(BIN)/ctx-perception export-detr --out $@

# Ultralytics is AGPL, so it stays in a venv of its own. Only its architecture is used, with random weights.
.venv/yolo/yolo11n-seg.onnx: | set-up
	$(BIN)/python -m venv .venv/yolo
	.venv/yolo/bin/pip install --quiet --no-compile ultralytics onnx
	cd .venv/yolo && YOLO_OFFLINE=true YOLO_AUTOINSTALL=false YOLO_CONFIG_DIR=$$PWD \
		bin/yolo export model=yolo11n-seg.yaml format=onnx imgsz=480,640 simplify=False

set-up: .venv/ready

.venv/ready: setup.cfg CMakeLists.txt scripts/set_up.sh $(wildcard requirements/* msg/* srv/*)
	@echo 'Setting up .venv, which takes a few minutes the first time.'
	scripts/set_up.sh
	touch $@

# Needs uv.
lock:
	uv pip compile --quiet setup.cfg requirements/dev.in requirements/ros.in --extra learn --extra cluster --universal \
		--python-version 3.10 --generate-hashes --no-header --no-annotate -o requirements/lock.txt
