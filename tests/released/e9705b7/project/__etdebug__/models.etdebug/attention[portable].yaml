format: 1
methods:
  forward:
    - {index: 0, op: aten::permute_copy.out, handles: [1], sources: [linear]}
    - {index: 1, op: aten::addmm.out, handles: [1], sources: [linear]}
    - {index: 2, op: aten::split_with_sizes_copy.out, handles: [2], sources: [chunk]}
    - {index: 3, op: aten::permute_copy.out, handles: [3], sources: [transpose]}
    - {index: 4, op: aten::bmm.out, handles: [4], sources: [bmm]}
    - {index: 5, op: aten::div.out, handles: [5], sources: [div]}
    - {index: 6, op: aten::_softmax.out, handles: [6], sources: [softmax]}
    - {index: 7, op: aten::bmm.out, handles: [7], sources: [bmm_1]}
