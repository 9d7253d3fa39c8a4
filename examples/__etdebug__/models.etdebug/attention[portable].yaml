format: 1
methods:
  forward:
    - {index: 0, op: aten::permute_copy.out, handles: [1], sources: [linear]}
    - {index: 1, op: aten::addmm.out, handles: [1], sources: [linear]}
    - {index: 2, op: aten::split_with_sizes_copy.out, handles: [2], sources: [chunk]}
    - {index: 3, op: aten::permute_copy.out, handles: [3], sources: [transpose]}
    - {index: 4, op: aten::expand_copy.out, handles: [4], sources: [matmul]}
    - {index: 5, op: aten::expand_copy.out, handles: [4], sources: [matmul]}
    - {index: 6, op: aten::bmm.out, handles: [4], sources: [matmul]}
    - {index: 7, op: aten::div.out, handles: [5], sources: [div]}
    - {index: 8, op: aten::_softmax.out, handles: [6], sources: [softmax]}
    - {index: 9, op: aten::expand_copy.out, handles: [7], sources: [matmul_1]}
    - {index: 10, op: aten::expand_copy.out, handles: [7], sources: [matmul_1]}
    - {index: 11, op: aten::bmm.out, handles: [7], sources: [matmul_1]}
    - {index: 12, op: aten::view_copy.out, handles: [7], sources: [matmul_1]}
