"""Computes values on the host, and decides what counts as close."""
