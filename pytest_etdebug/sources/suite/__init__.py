"""The built-in suite's models and the schema of case files. Users' files refer to them by these paths."""
