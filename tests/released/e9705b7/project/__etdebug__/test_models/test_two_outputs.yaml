format: 1
methods:
  forward:
    - index: 0
      op: delegate
      backend: XnnpackBackend
      num_outs: 2
      handles: [1, 2, 4]
      sources: [linear, tanh, sigmoid]
      map: {}
    - {index: 1, op: aten::cumsum.out, handles: [3], sources: [cumsum]}
    - {index: 2, op: aten::cumsum.out, handles: [5], sources: [cumsum_1]}
