"""The rules: pure functions of a Capture. ``registry`` lists them."""
