"""The exact resolver, the rules and the known defects: pure functions of a Capture."""
