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
    - index: 2
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [3, 4, 5, 6, 7]
      sources: [transpose, bmm, div, softmax, bmm_1]
      map: {}
