"""The built-in suite: its case file, its models, and the generated models that can join it."""
