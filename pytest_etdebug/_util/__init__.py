"""Small helpers that know nothing of ExecuTorch."""
