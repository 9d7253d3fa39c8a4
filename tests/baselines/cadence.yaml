# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  MakeSliceAndCatDimOutermostPass:
    missing-handle:
      etdebug-suite::split_cat[cadence]:
        no operator: 2
