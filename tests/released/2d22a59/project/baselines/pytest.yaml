# Findings that are accepted for now: guilty code, rule, test, then each operator with its count.
format: 1
accepted:
  ReluToClamp:
    missing-handle:
      etdebug-suite::own_mlp[checks:backend]:
        relu: 1
      models.etdebug.yaml::dynamic[portable]:
        relu: 1
      test_api.py::test_a_finding_that_the_baseline_accepts:
        relu: 1
