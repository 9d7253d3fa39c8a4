x-row: &row {shape: [2, 4], dtype: float32, low: -1, high: 1}
defaults:
  model: models:MLP
  args: {hidden: 8}
  inputs: [*row]
cases:
  - name: mlp
    backends: [xnnpack-int8-static, vulkan]
    seed: 1
    rtol: 1e-2
    skip: {vulkan: not today}
  - name: dynamic
    dynamic_shapes: [{0: {name: batch, min: 1, max: 8}}]
    passes: checks:lossy
    runner: none
    allow: [value]
  - name: absent
    model: models:Absent
    snapshot: false
    xfail: it is not written yet
