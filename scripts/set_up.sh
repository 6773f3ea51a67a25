#!/usr/bin/env bash
# Makes .venv: the libraries, this package as an editable install, and its messages.
# A sourced ROS 2 is used if there is one, and the ROS wheels otherwise.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$PWD/.venv
unset _ROS_WHEELS_BOOTSTRAP_COMPLETE

if [ -n "${ROS_DISTRO:-}" ] && "${PYTHON:=python3}" -c 'import rclpy' 2>/dev/null; then
  "$PYTHON" -m venv --system-site-packages "$venv"
  # ROS's compiled Python packages need the generation of NumPy that they were built with.
  numpy=$("$PYTHON" -c 'import numpy; print(f"numpy<{int(numpy.__version__[0]) + 1}")')
  "$venv/bin/pip" install --quiet "$numpy" --requirement requirements/dev.in --editable ".[learn,cluster]"
else
  "${PYTHON:-python3}" -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-deps --requirement requirements/lock.txt
  "$venv/bin/pip" install --quiet --no-deps --editable .
  export AMENT_PREFIX_PATH=$venv CMAKE_PREFIX_PATH=$venv
fi

export PATH=$venv/bin:$PATH
cmake -S . -B "$venv/build" -Wno-dev --log-level=WARNING -DINTERFACES_ONLY=ON -DBUILD_TESTING=OFF \
  -DCMAKE_INSTALL_PREFIX="$venv" -DPython3_EXECUTABLE="$venv/bin/python" >/dev/null
cmake --build "$venv/build" --parallel "$(nproc)" --target install >"$venv/build/log.txt" 2>&1 ||
  { tail -n 40 "$venv/build/log.txt"; exit 1; }
# Without rosidl's empty __init__.py the checkout is the package, and the messages join it.
rm -f "$venv"/lib/python*/site-packages/ctx_perception/__init__.py
