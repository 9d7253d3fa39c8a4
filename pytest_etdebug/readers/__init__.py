"""Turns ExecuTorch's records, programs and dumps into plain data."""
