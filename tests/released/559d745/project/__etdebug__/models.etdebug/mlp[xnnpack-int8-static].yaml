format: 1
methods:
  forward:
    - index: 0
      op: delegate
      backend: XnnpackBackend
      num_outs: 1
      handles: [1, 2, 3, 4, 5, 6]
      sources: [activation_post_process_1, activation_post_process_3, activation_post_process_0, linear, relu, linear_1]
      map: {}
