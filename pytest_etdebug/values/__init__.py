"""Computes reference values in PyTorch, and judges the runtime's tensors against them."""
