# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  ReluToClamp:
    missing-handle:
      ../test_api.py::test_unchecked:
        relu: 1
  origin not known:
    accuracy:
      ../test_api.py::test_accuracy:
        no operator: 1
