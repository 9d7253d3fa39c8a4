# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  ReluToClamp:
    missing-handle:
      ../audited/test_owners.py (import):
        relu: 1
      ../audited/test_owners.py::program (fixture):
        relu: 1
      ../audited/test_owners.py::test_never_emitted (audit):
        relu: 1
