#!/usr/bin/env bash
# Installs what each preset needs, and runs the suite on it. Findings that are ExecuTorch's are in tests/baselines.
# Name presets to run only those. PYTEST_ADDOPTS adds options, such as --etdebug-baseline-update.
set -uo pipefail
cd "$(dirname "$0")/.."

# Arm's tools pin numpy, OpenVINO's quantizer pins networkx, and Cadence needs Python 3.12.
prepare() {
  local python=${PYTHON:-python3} extras=()
  case $1 in
    tosa | ethos-u | cortex-m) venv=${MATRIX_DIR:-.matrix}/arm extras=('executorch[ethos-u]') ;;
    openvino) venv=${MATRIX_DIR:-.matrix}/openvino extras=('executorch[openvino]' nncf==3.1.0) ;;
    cadence) venv=${MATRIX_DIR:-.matrix}/cadence python=${SECOND_PYTHON:-python3.12} ;;
    *) venv=${VENV:-.venv} ;;
  esac
  [[ -d $venv ]] || "$python" -m venv "$venv" || return
  "$venv/bin/python" -m pip install --quiet --constraint constraints.txt "${extras[@]}" pytest-xdist --editable .
}

(($#)) || set -- portable xnnpack xnnpack-int8-static xnnpack-int8-dynamic coreml vulkan webgpu \
  tosa ethos-u cortex-m cadence openvino
status=0
results=()
for preset in "$@"; do
  baseline=tests/baselines/$preset.yaml
  options=(-q -n 2 --disable-warnings --etdebug-backend="$preset" -o "etdebug_suite_xfail=$(<tests/baselines/xfail.txt)")
  [[ -f $baseline && -z ${NO_BASELINES:-} ]] && options+=(--etdebug-baseline="$baseline")
  if prepare "$preset" && "$venv/bin/pytest" "${options[@]}" etdebug-suite; then
    results+=("$preset: passed")
  else
    results+=("$preset: FAILED") && status=1
  fi
done
printf '%s\n' "${results[@]}"
exit "$status"
