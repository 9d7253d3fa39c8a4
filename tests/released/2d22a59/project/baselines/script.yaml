# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  ReluToClamp:
    missing-handle:
      -m export:
        relu: 1
      export.py:
        relu: 1
