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
    - {index: 2, op: aten::expand_copy.out, handles: [4], sources: [matmul]}
    - index: 3
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [3]
      sources: [transpose]
      map: {}
    - {index: 4, op: aten::expand_copy.out, handles: [7], sources: [matmul_1]}
    - {index: 5, op: aten::expand_copy.out, handles: [4], sources: [matmul]}
    - index: 6
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [4, 5, 6]
      sources: [matmul, div, softmax]
      map: {}
    - {index: 7, op: aten::expand_copy.out, handles: [7], sources: [matmul_1]}
    - index: 8
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [7]
      sources: [matmul_1]
      map: {}
