# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  ReluToClamp:
    missing-handle:
      ../export.py --lossy:
        relu: 1
