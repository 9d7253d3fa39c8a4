# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  VulkanBackend.preprocess:
    dangling-handle:
      etdebug-suite::accumulator[webgpu]:
        add_: 1
        mul: 1
      etdebug-suite::add_relu[webgpu]:
        relu: 1
      etdebug-suite::attention[webgpu]:
        linear in key: 3
        linear in query: 3
        linear in value: 3
        scaled_dot_product_attention: 11
      etdebug-suite::conv_bn_relu[webgpu]:
        relu in relu: 1
      etdebug-suite::conv_relu[webgpu]:
        relu in N: 1
      etdebug-suite::deep_mlp[webgpu]:
        linear in N: 6
        sigmoid in N: 6
      etdebug-suite::depthwise[webgpu]:
        conv2d in N: 2
      etdebug-suite::embedding[webgpu]:
        embedding in N: 1
        linear in N: 3
        softmax in N: 1
      etdebug-suite::gated[webgpu]:
        linear in gate: 1
        linear in up: 1
        mul: 1
        silu: 2
      etdebug-suite::gru_cell[webgpu]:
        gru_cell in cell: 14
      etdebug-suite::layer_norm[webgpu]:
        gelu in N: 1
        layer_norm in N: 1
        linear in N: 3
      etdebug-suite::linear[webgpu]:
        linear: 1
      etdebug-suite::mlp[webgpu]:
        linear in N: 2
        relu in N: 1
      etdebug-suite::pooling[webgpu]:
        avg_pool2d in N: 1
        flatten in N: 1
        linear in N: 1
        no operator: 1
      etdebug-suite::residual[webgpu]:
        sigmoid: 1
      etdebug-suite::scalars[webgpu]:
        add: 1
        div: 3
        mul: 2
        sigmoid: 1
      etdebug-suite::split_cat[webgpu]:
        cat: 1
        relu: 1
    foreign-handle:
      etdebug-suite::accumulator[webgpu]:
        add_: 1
        mul: 1
      etdebug-suite::add_relu[webgpu]:
        relu: 1
      etdebug-suite::attention[webgpu]:
        linear in key: 3
        linear in query: 3
        linear in value: 3
        scaled_dot_product_attention: 13
      etdebug-suite::cache[webgpu]:
        sigmoid: 1
      etdebug-suite::conv_bn_relu[webgpu]:
        relu in relu: 1
      etdebug-suite::conv_relu[webgpu]:
        relu in N: 1
      etdebug-suite::deep_mlp[webgpu]:
        linear in N: 6
        sigmoid in N: 6
      etdebug-suite::depthwise[webgpu]:
        conv2d in N: 2
      etdebug-suite::diamond[webgpu]:
        tanh: 1
      etdebug-suite::embedding[webgpu]:
        embedding in N: 1
        linear in N: 3
        softmax in N: 1
      etdebug-suite::gated[webgpu]:
        linear in gate: 1
        linear in up: 1
        mul: 1
        silu: 2
      etdebug-suite::gru_cell[webgpu]:
        gru_cell in cell: 14
      etdebug-suite::late_partition[webgpu]:
        neg: 1
        sigmoid: 1
      etdebug-suite::layer_norm[webgpu]:
        gelu in N: 1
        layer_norm in N: 1
        linear in N: 3
      etdebug-suite::linear[webgpu]:
        linear: 1
      etdebug-suite::mlp[webgpu]:
        linear in N: 2
        relu in N: 1
      etdebug-suite::pooling[webgpu]:
        avg_pool2d in N: 1
        flatten in N: 1
        linear in N: 1
        no operator: 1
      etdebug-suite::residual[webgpu]:
        sigmoid: 1
      etdebug-suite::scalars[webgpu]:
        add: 1
        div: 3
        mul: 2
        sigmoid: 1
      etdebug-suite::split_cat[webgpu]:
        cat: 1
        relu: 1
      etdebug-suite::three_partitions[webgpu]:
        abs: 1
        add: 1
        sub: 1
        tanh: 1
      etdebug-suite::tied_weights[webgpu]:
        linear in shared: 2
        relu: 1
      etdebug-suite::topk[webgpu]:
        tanh: 1
      etdebug-suite::two_outputs[webgpu]:
        relu: 1
      etdebug-suite::two_partitions[webgpu]:
        cos: 1
        exp: 1
    wrong-node:
      etdebug-suite::accumulator[webgpu]:
        sigmoid: 1
      etdebug-suite::pooling[webgpu]:
        tanh in N: 1
      etdebug-suite::residual[webgpu]:
        add: 1
