"""Snapshots: their YAML, the diff by meaning, and their files."""
