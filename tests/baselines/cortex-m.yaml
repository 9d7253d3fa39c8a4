# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  AtenToCortexMPass:
    missing-handle:
      etdebug-suite::pooling[cortex-m]:
        no operator: 1
  FoldAndAnnotateQParamsPass:
    value:
      etdebug-suite::two_outputs[cortex-m]:
        relu: 1
