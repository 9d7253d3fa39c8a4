"""Says which code caused a finding."""
