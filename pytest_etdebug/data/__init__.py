"""The plain frozen values that pass between the steps: Case, Capture, Findings."""
