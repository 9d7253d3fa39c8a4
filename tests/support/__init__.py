"""Models, passes, planted faults and helpers that the tests share."""
