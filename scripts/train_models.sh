#!/usr/bin/env bash
# Trains every shipped model: scripts/train_models.sh OUT NYU_TRAIN [MORE_ROOMS...]
# Each step that is done is skipped, so the same command goes on after a stop.
# SHRINK=10 does a tenth of the work, to try it out.
set -euo pipefail
out=$1 nyu=$2 shrink=${SHRINK:-1}
shift
mkdir -p "$out"

step() { # the name of its output, then the command
  [ -e "$out/$1.done" ] || { ctx-perception "${@:2}" --out "$out/$1" && touch "$out/$1.done"; }
}
simulate() { # name, first frame, frames, options
  [ -e "$out/$1.done" ] || rm -rf "${out:?}/$1"
  step "$1" simulate "${rooms[@]}" --first "$2" --frames $(($3 / shrink + 8)) "${@:4}"
}
rooms=("$@")

simulate mixed 0 11000
simulate labware 11000 3000 --scenes labware
step glass.onnx train glass "$out/mixed" "$out/labware" --steps $((17000 / shrink))

simulate vga 20000 260 --size 640 480
for method in transfer joint; do
  step "${method}_classic.npz" train glass "$out/vga" --method $method
  step "${method}_network.npz" train glass "$out/vga" --method $method --evidence network \
    --network "$out/glass.onnx" --frames 120
done

simulate desks 0 2400 --scenes desks --size 448 336
simulate stacks 3000 600 --scenes stacks --size 448 336
simulate vga_stacks 4000 500 --scenes stacks --size 640 480
step detr.onnx export-detr
labelled=()
for folder in "${rooms[@]:1}"; do
  if [ -d "$folder/regions" ]; then labelled+=("$folder"); fi
done
step detector.onnx train detector "$nyu" "$out/desks" "$out/stacks" "${labelled[@]}" \
  --teacher "$out/detr.onnx" --steps $((30000 / shrink))
step scene.onnx train scene "$nyu" "$out/vga_stacks" "${labelled[@]}" \
  --start "$out/detector.onnx.checkpoint" --steps $((2500 / shrink))
