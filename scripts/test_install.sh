#!/usr/bin/env bash
# Installs the working tree from a git URL, by way of its wheel, and runs every product with no network.
# `newest` has the newest libraries. `oldest` has the Python, pip and setuptools of ROS 2 Humble, with
# NumPy 1.26 and OpenCV 4.6 as on Jazzy, and also runs the tests that need no ROS.
set -euo pipefail
cd "$(dirname "$0")/.."
unset _ROS_WHEELS_BOOTSTRAP_COMPLETE LD_LIBRARY_PATH PYTHONPATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod a+rx "$work"
mkdir "$work/source"
cp -a pyproject.toml setup.py setup.cfg README.md LICENSE .gitignore config msg ctx_perception test "$work/source"
cd "$work/source"
git init --quiet
git add --all
git -c user.name=test -c user.email=test -c commit.gpgsign=false commit --quiet --no-verify --message 'Test'
cd "$work"

pip=(venv/bin/pip --quiet) build=() extras='' libraries=() python=${PYTHON_310:-python3.10}
if [ "$1" = oldest ] && "$python" -c '' 2>/dev/null; then
  "$python" -m venv venv
  "${pip[@]}" install pip==22.0.2 setuptools==59.6.0 wheel==0.37.1
  # On Ubuntu 22.04 the system's setuptools gets into pip's isolated builds, so that is what builds here.
  build=(--no-build-isolation)
else
  [ "$1" = newest ] || echo 'There is no Python 3.10 (set PYTHON_310), so only the libraries are old.'
  "${PYTHON:-python3}" -m venv venv
fi
if [ "$1" = oldest ]; then
  extras='[learn]' libraries=('numpy==1.26.*' 'opencv-python-headless==4.6.*' pytest hypothesis onnx)
fi
"${pip[@]}" wheel --no-deps "${build[@]}" "git+file://$work/source"
"${pip[@]}" install --no-compile "$(echo ctx_perception-*.whl)$extras" "${libraries[@]}"
rm -r source/ctx_perception

offline=(unshare --map-root-user --net)
if ! "${offline[@]}" true 2>/dev/null; then
  echo 'This system allows no network namespace, so the network stays on.'
  offline=()
fi
venv/bin/python -m zipfile --extract source/test/stored/results.zip .
"${offline[@]}" venv/bin/ctx-perception run video --out results
"${offline[@]}" venv/bin/ctx-perception run video --out bag --format bag
for product in $(venv/bin/python -c 'from ctx_perception.pipeline import PRODUCTS; print(*PRODUCTS)'); do
  test -s results/"$product"/000001.*
done
echo "Every product ran after an install with the $1 stack."

if [ "$1" = oldest ]; then
  cd source
  "$work/venv/bin/python" -m pytest -q test/{depth,detection,geometry,glass,io,learning,scene} \
    test/classic/test_classic.py test/training/test_annotations.py
fi
