cases:
  - name: mlp
    model: models:MLP
    inputs: [{shape: [2, 4]}]
    backend: xnnpack-int8-static
    max_error: 0.2
  - name: on_a_device
    model: models:MLP
    inputs: [{shape: [2, 4]}]
    runner: {command: [./run.sh, "{pte}", "{etdump}"], time_unit: us}
    skip: there is no device
  - name: on_executor_runner
    model: models:MLP
    inputs: [{shape: [2, 4]}]
    runner: executor_runner=./executor_runner
    skip: it is not built
