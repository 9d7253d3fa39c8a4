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
        step_000: {handles: [1], sources: [sin]}
        step_001: {handles: [2, 3], sources: [add, relu]}
    - {index: 1, op: aten::cumsum.out, handles: [4], sources: [cumsum]}
    - index: 2
      op: delegate
      backend: ToyBackend
      num_outs: 1
      handles: [5, 6]
      sources: [cos, exp]
      map:
        step_000: {handles: [5], sources: [cos]}
        step_001: {handles: [6], sources: [exp]}
