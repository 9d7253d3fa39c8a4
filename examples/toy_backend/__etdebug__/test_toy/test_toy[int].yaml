format: 1
methods:
  forward:
    - index: 0
      op: delegate
      backend: ToyBackend
      num_outs: 1
      handles: [1, 2, 3]
      sources: [sin, add, relu]
      map:
        0: {handles: [1], sources: [sin]}
        1: {handles: [2, 3], sources: [add, relu]}
    - {index: 1, op: aten::cumsum.out, handles: [4], sources: [cumsum]}
    - index: 2
      op: delegate
      backend: ToyBackend
      num_outs: 1
      handles: [5, 6]
      sources: [cos, exp]
      map:
        0: {handles: [5], sources: [cos]}
        1: {handles: [6], sources: [exp]}
