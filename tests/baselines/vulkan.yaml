# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  VulkanBackend.preprocess:
    dangling-handle:
      etdebug-suite::accumulator[vulkan]:
        add_: 1
        mul: 1
      etdebug-suite::add_relu[vulkan]:
        relu: 1
      etdebug-suite::attention[vulkan]:
        linear in key: 3
        linear in query: 3
        linear in value: 3
        scaled_dot_product_attention: 11
      etdebug-suite::conv_bn_relu[vulkan]:
        relu in relu: 1
      etdebug-suite::conv_relu[vulkan]:
        relu in N: 1
      etdebug-suite::deep_mlp[vulkan]:
        linear in N: 6
        sigmoid in N: 6
      etdebug-suite::depthwise[vulkan]:
        conv2d in N: 2
      etdebug-suite::embedding[vulkan]:
        embedding in N: 1
        linear in N: 3
        softmax in N: 1
      etdebug-suite::gated[vulkan]:
        linear in gate: 1
        linear in up: 1
        mul: 1
        silu: 2
      etdebug-suite::gru_cell[vulkan]:
        gru_cell in cell: 14
      etdebug-suite::layer_norm[vulkan]:
        gelu in N: 1
        layer_norm in N: 1
        linear in N: 3
      etdebug-suite::linear[vulkan]:
        linear: 1
      etdebug-suite::mlp[vulkan]:
        linear in N: 2
        relu in N: 1
      etdebug-suite::pooling[vulkan]:
        avg_pool2d in N: 1
        flatten in N: 1
        linear in N: 1
        no operator: 1
      etdebug-suite::residual[vulkan]:
        sigmoid: 1
      etdebug-suite::scalars[vulkan]:
        add: 1
        div: 3
        mul: 2
        sigmoid: 1
      etdebug-suite::split_cat[vulkan]:
        cat: 1
        relu: 1
    foreign-handle:
      etdebug-suite::accumulator[vulkan]:
        add_: 1
        mul: 1
      etdebug-suite::add_relu[vulkan]:
        relu: 1
      etdebug-suite::attention[vulkan]:
        linear in key: 3
        linear in query: 3
        linear in value: 3
        scaled_dot_product_attention: 13
      etdebug-suite::cache[vulkan]:
        sigmoid: 1
      etdebug-suite::conv_bn_relu[vulkan]:
        relu in relu: 1
      etdebug-suite::conv_relu[vulkan]:
        relu in N: 1
      etdebug-suite::deep_mlp[vulkan]:
        linear in N: 6
        sigmoid in N: 6
      etdebug-suite::depthwise[vulkan]:
        conv2d in N: 2
      etdebug-suite::diamond[vulkan]:
        tanh: 1
      etdebug-suite::embedding[vulkan]:
        embedding in N: 1
        linear in N: 3
        softmax in N: 1
      etdebug-suite::gated[vulkan]:
        linear in gate: 1
        linear in up: 1
        mul: 1
        silu: 2
      etdebug-suite::gru_cell[vulkan]:
        gru_cell in cell: 14
      etdebug-suite::late_partition[vulkan]:
        neg: 1
        sigmoid: 1
      etdebug-suite::layer_norm[vulkan]:
        gelu in N: 1
        layer_norm in N: 1
        linear in N: 3
      etdebug-suite::linear[vulkan]:
        linear: 1
      etdebug-suite::mlp[vulkan]:
        linear in N: 2
        relu in N: 1
      etdebug-suite::pooling[vulkan]:
        avg_pool2d in N: 1
        flatten in N: 1
        linear in N: 1
        no operator: 1
      etdebug-suite::residual[vulkan]:
        sigmoid: 1
      etdebug-suite::scalars[vulkan]:
        add: 1
        div: 3
        mul: 2
        sigmoid: 1
      etdebug-suite::split_cat[vulkan]:
        cat: 1
        relu: 1
      etdebug-suite::three_partitions[vulkan]:
        abs: 1
        add: 1
        sub: 1
        tanh: 1
      etdebug-suite::tied_weights[vulkan]:
        linear in shared: 2
        relu: 1
      etdebug-suite::topk[vulkan]:
        tanh: 1
      etdebug-suite::two_outputs[vulkan]:
        relu: 1
      etdebug-suite::two_partitions[vulkan]:
        cos: 1
        exp: 1
    wrong-node:
      etdebug-suite::accumulator[vulkan]:
        sigmoid: 1
      etdebug-suite::pooling[vulkan]:
        tanh in N: 1
      etdebug-suite::residual[vulkan]:
        add: 1
