format: 1
methods:
  forward:
    - {index: 0, op: aten::permute_copy.out, handles: [1], sources: [linear]}
    - {index: 1, op: aten::addmm.out, handles: [1], sources: [linear]}
    - {index: 2, op: aten::clamp.out, handles: []}
    - {index: 3, op: aten::permute_copy.out, handles: [3], sources: [linear_1]}
    - {index: 4, op: aten::addmm.out, handles: [3], sources: [linear_1]}
