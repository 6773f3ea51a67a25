BIN := .venv/bin
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST
export LD_LIBRARY_PATH := $(CURDIR)/.venv/lib$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))

.PHONY: demo test set-up lock

demo: set-up
	$(BIN)/ctx-perception demo --out demo $(if $(BAG),--recording "$(BAG)")

test: set-up
	$(BIN)/pip install --quiet --no-compile open3d
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest

set-up: .venv/ready

.venv/ready: pyproject.toml CMakeLists.txt scripts/set_up.sh $(wildcard requirements/* msg/* srv/*)
	@echo 'Setting up .venv, which takes a few minutes the first time.'
	scripts/set_up.sh
	touch $@

# Needs uv.
lock:
	uv pip compile --quiet pyproject.toml requirements/dev.in requirements/ros.in --extra learn --universal \
		--python-version 3.10 --generate-hashes --no-header --no-annotate -o requirements/lock.txt
