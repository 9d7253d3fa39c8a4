format: 1
methods:
  forward:
    - {index: 0, op: aten::convolution.out, handles: [1], sources: [conv2d]}
    - {index: 1, op: aten::_native_batch_norm_legit_no_training.out, handles: [2], sources: [batch_norm]}
    - {index: 2, op: aten::relu.out, handles: [3], sources: [relu]}
    - {index: 3, op: aten::max_pool2d_with_indices.out, handles: [4], sources: [max_pool2d]}
    - {index: 4, op: aten::permute_copy.out, handles: [6], sources: [linear]}
    - {index: 5, op: aten::addmm.out, handles: [6], sources: [linear]}
