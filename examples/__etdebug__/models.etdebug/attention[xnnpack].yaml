format: 1
methods:
  forward:
    - index: 0
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [1]
      sources: [linear]
      map: {}
    - {index: 1, op: aten::split_with_sizes_copy.out, handles: [2], sources: [chunk]}
    - {index: 2, op: aten::mul.Scalar_out, handles: [3], sources: [scaled_dot_product_attention]}
    - index: 3
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [3]
      sources: [scaled_dot_product_attention]
      map: {}
    - {index: 4, op: aten::expand_copy.out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 5, op: aten::expand_copy.out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 6, op: aten::mul.Scalar_out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 7, op: aten::expand_copy.out, handles: [3], sources: [scaled_dot_product_attention]}
    - index: 8
      op: delegate
      backend: XnnpackBackend
      num_outs: 2
      handles: [3]
      sources: [scaled_dot_product_attention]
      map: {}
    - {index: 9, op: aten::eq.Scalar_out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 10, op: aten::full_like.out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 11, op: aten::logical_not.out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 12, op: aten::any.out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 13, op: aten::logical_not.out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 14, op: aten::where.self_out, handles: [3], sources: [scaled_dot_product_attention]}
    - {index: 15, op: aten::expand_copy.out, handles: [3], sources: [scaled_dot_product_attention]}
    - index: 16
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [3]
      sources: [scaled_dot_product_attention]
      map: {}
