#!/usr/bin/env bash
# Runs the plugin over ExecuTorch itself. Each part leaves its output, and a script for each cause, in build/survey.
# Name parts to run only those. Findings are what it is for, so only a part that can't run fails it.
set -uo pipefail
cd "$(dirname "$0")/.."
bin=$PWD/${VENV:-.venv}/bin
out=$PWD/build/survey
export PYTHONPATH=$PWD/tests${PYTHONPATH:+:$PYTHONPATH} PYTEST_ADDOPTS="-p support.shortcuts ${PYTEST_ADDOPTS:-}"

# Status 1 may mean findings or a crash, so the JSON reports must tell the two apart.
surveyed() {
  local name=$1
  shift
  rm -f "$out/$name.json"
  "$@"
  (($? <= 1)) && "$bin/python" survey/ran.py "$out/$name.json"
}

under_pytest() {
  local name=$1
  shift
  surveyed "$name" "$bin/pytest" -q -n 2 --dist worksteal --disable-warnings \
    --etdebug-reduce="$out/$name" --etdebug-json="$out/$name.json" "$@"
}

presets() {
  rm -f "$out"/presets/*.json
  # $PRESETS is split on purpose.
  SURVEY=$out/presets PYTEST_ADDOPTS="--etdebug-random=${RANDOM_MODELS:-20} ${PYTEST_ADDOPTS:-}" \
    scripts/backends.sh ${PRESETS:-}
  (($? <= 1)) && "$bin/python" survey/ran.py "$out"/presets/*.json
}

passes() {
  under_pytest passes --etdebug survey/{shared,optional}_passes.py survey/wrong_results.py
}

# ExecuTorch's own tests, by patterns of their paths. Nothing is reduced, since hundreds fail.
audited() {
  local name=$1 environment=$2 package pattern files=()
  shift 2
  package=$(realpath "$environment"/lib/python*/site-packages/executorch) || return
  for pattern in "$@"; do files+=("$package"/$pattern); done
  QNN_SDK_ROOT= surveyed "$name" "$environment/bin/pytest" -q -n 2 --dist worksteal --disable-warnings --tb=short \
    --import-mode=importlib --continue-on-collection-errors -p no:cacheprovider --rootdir="$package" \
    --etdebug-audit --etdebug-json="$out/$name.json" "${files[@]}"
}

pass_tests() {
  audited pass_tests "$bin/.." 'exir/tests/test_*pass*.py' exir/backend/test/test_passes.py backends/transforms/test \
    backends/xnnpack/test/passes backends/vulkan/test/test_vulkan_passes.py
}

# In the environment that the part `presets` makes for Arm's tools.
arm_pass_tests() {
  audited arm_pass_tests "${MATRIX_DIR:-.matrix}/arm" backends/arm/test/passes 'backends/cortex_m/test/test_*.py'
}

xnnpack_tests() {
  # The folder is no package, so each module must be named.
  local modules=() file
  for file in "$bin"/../lib/python*/site-packages/executorch/backends/xnnpack/test/ops/test_*.py; do
    modules+=("executorch.backends.xnnpack.test.ops.$(basename "$file" .py)")
  done
  under_pytest xnnpack --etdebug-audit --pyargs "${modules[@]}"
}

export_llama() {
  local name=$1
  shift
  rm -f "$out/$name.pte"
  surveyed "$name" "$bin/etdebug" audit --reduce="$out/$name" --json="$out/$name.json" \
    -m executorch.examples.models.llama.export_llama --params survey/llama.json --output_name "$out/$name.pte" "$@" &&
    [[ -f $out/$name.pte ]]
}

llama() {
  local status=0
  export_llama llama || status=2
  export_llama llama-xnnpack --use_kv_cache --use_sdpa_with_kv_cache --xnnpack --xnnpack-extended-ops \
    --quantization_mode 8da4w --group_size 32 || status=2
  return "$status"
}

parts=(presets passes pass_tests arm_pass_tests xnnpack_tests llama)
for part in "$@"; do
  [[ " ${parts[*]} " == *" $part "* ]] || { echo "no such part: $part; there are ${parts[*]}" >&2 && exit 2; }
done
(($#)) || set -- "${parts[@]}"
mkdir -p "$out"
status=0
results=()
for part in "$@"; do
  if "$part" 2>&1 | tee "$out/$part.txt"; then
    results+=("$part: ran")
  else
    results+=("$part: COULD NOT RUN") && status=2
  fi
done
printf '%s\n' "${results[@]}"
exit "$status"
