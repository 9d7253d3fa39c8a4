"""Decides which findings fail: allowances, strictness, the baseline and the floors on coverage."""
