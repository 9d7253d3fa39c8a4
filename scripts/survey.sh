#!/usr/bin/env bash
# Runs the plugin over ExecuTorch itself. Each part leaves its output, and a script for each cause, in build/survey.
# Name parts to run only those. Findings are what it is for, so only a part that can't run fails it.
set -uo pipefail
cd "$(dirname "$0")/.."
bin=$PWD/${VENV:-.venv}/bin
out=$PWD/build/survey
mkdir -p "$out"

presets() {
  # $PRESETS is split on purpose.
  SURVEY=$out/presets PYTEST_ADDOPTS="--etdebug-random=${RANDOM_MODELS:-20} ${PYTEST_ADDOPTS:-}" \
    scripts/backends.sh ${PRESETS:-}
}

passes() {
  "$bin/pytest" -q -n 2 --disable-warnings --etdebug --etdebug-reduce="$out/passes" bench/{shared,optional}_passes.py
}

xnnpack_tests() {
  # The folder is no package, so each module must be named.
  local modules=() file
  for file in "$bin"/../lib/python*/site-packages/executorch/backends/xnnpack/test/ops/test_*.py; do
    modules+=("executorch.backends.xnnpack.test.ops.$(basename "$file" .py)")
  done
  "$bin/pytest" -q -n 2 --dist worksteal --disable-warnings --etdebug-audit --etdebug-reduce="$out/xnnpack" \
    --pyargs "${modules[@]}"
}

llama() {
  local export=(-m executorch.examples.models.llama.export_llama --params scripts/llama.json --output-dir "$out")
  "$bin/etdebug" audit --reduce="$out/llama" "${export[@]}"
  "$bin/etdebug" audit --reduce="$out/llama" "${export[@]}" --use_kv_cache --use_sdpa_with_kv_cache \
    --xnnpack --xnnpack-extended-ops --quantization_mode 8da4w --group_size 32
}

(($#)) || set -- presets passes xnnpack_tests llama
status=0
for part in "$@"; do
  [[ $(type -t "$part") == function ]] || { echo "no such part: $part" >&2 && exit 2; }
  "$part" 2>&1 | tee "$out/$part.txt"
  ((PIPESTATUS[0] <= 1)) || status=2
done
exit "$status"
