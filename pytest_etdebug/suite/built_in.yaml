# The built-in suite. Each model stresses handles in one way.
defaults:
  inputs: {shape: [2, 8]}

x-image: &image {shape: [1, 3, 8, 8]}
x-tokens: &tokens {shape: [1, 4, 8]}

cases:
  # Fusion
  - {name: linear, model: "pytest_etdebug.suite.models:linear"}
  - {name: mlp, model: "pytest_etdebug.suite.models:mlp"}
  - {name: conv_relu, model: "pytest_etdebug.suite.models:conv_relu", inputs: *image}
  - {name: conv_bn_relu, model: "pytest_etdebug.suite.models:conv_bn_relu", inputs: *image}
  - {name: depthwise, model: "pytest_etdebug.suite.models:depthwise", inputs: *image}
  - {name: residual, model: "pytest_etdebug.suite.models:Residual", inputs: *image}
  - {name: pooling, model: "pytest_etdebug.suite.models:pooling", inputs: *image}
  - {name: add_relu, model: "pytest_etdebug.suite.models:AddRelu", inputs: [{shape: [2, 8]}, {shape: [2, 8]}]}
  # Several partitions
  - {name: two_partitions, model: "pytest_etdebug.suite.models:TwoPartitions"}
  - {name: three_partitions, model: "pytest_etdebug.suite.models:ThreePartitions"}
  - {name: late_partition, model: "pytest_etdebug.suite.models:LatePartition"}
  - {name: diamond, model: "pytest_etdebug.suite.models:Diamond"}
  # Several outputs
  - {name: two_outputs, model: "pytest_etdebug.suite.models:TwoOutputs"}
  - {name: three_outputs, model: "pytest_etdebug.suite.models:ThreeOutputs"}
  - {name: split_cat, model: "pytest_etdebug.suite.models:SplitCat"}
  - {name: topk, model: "pytest_etdebug.suite.models:TopK"}
  # Decomposition
  - {name: attention, model: "pytest_etdebug.suite.models:Attention", inputs: *tokens}
  - {name: layer_norm, model: "pytest_etdebug.suite.models:layer_norm", inputs: *tokens}
  - {name: gated, model: "pytest_etdebug.suite.models:Gated"}
  - {name: gru_cell, model: "pytest_etdebug.suite.models:GruStep", inputs: [{shape: [2, 8]}, {shape: [2, 4]}]}
  - {name: scalars, model: "pytest_etdebug.suite.models:Scalars"}
  - {name: views, model: "pytest_etdebug.suite.models:Views"}
  - {name: embedding, model: "pytest_etdebug.suite.models:embedding", inputs: {values: [[3, 0, 7, 1]]}}
  # Over ten ids in one delegate
  - {name: long_chain, model: "pytest_etdebug.suite.models:LongChain"}
  - {name: deep_mlp, model: "pytest_etdebug.suite.models:deep_mlp"}
  # State
  # In this file, the example is the first call, and these come after it.
  - name: accumulator
    model: "pytest_etdebug.suite.models:Accumulator"
    calls: [[{shape: [2, 8]}], [{shape: [2, 8]}]]
  - name: cache
    model: "pytest_etdebug.suite.models:Cache"
    inputs: [{shape: [1, 8]}, {values: [2]}]
    calls: [[{shape: [1, 8]}, {values: [3]}], [{shape: [1, 8]}, {values: [2]}]]
  - {name: tied_weights, model: "pytest_etdebug.suite.models:TiedWeights"}
  # Quantization
  - name: quantized_add
    model: &quantized_add "pytest_etdebug.suite.models:QuantizedAdd"
    reference: *quantized_add  # its rounding is the model's own, and no error of a backend
    inputs: [{shape: [2, 8]}, {shape: [2, 8]}]
