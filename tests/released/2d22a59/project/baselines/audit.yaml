# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  ReluToClamp:
    missing-handle:
      audited/test_export.py::test_export (audit):
        relu: 1
