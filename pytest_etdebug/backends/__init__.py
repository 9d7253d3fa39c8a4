"""What is particular to one backend, in a module named after it. Each has a table ``PRESETS``."""
