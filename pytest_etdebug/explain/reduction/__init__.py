"""Shrinks a failure to a few operators, and writes it as a script that needs only ExecuTorch."""
