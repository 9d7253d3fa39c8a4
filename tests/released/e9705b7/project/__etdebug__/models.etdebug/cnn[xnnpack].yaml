format: 1
methods:
  forward:
    - index: 0
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [1, 2, 3, 4, 5, 6]
      sources: [conv2d, batch_norm, relu, max_pool2d, flatten, linear]
      map: {}
