"""Reads ``*.etdebug.yaml`` files, and builds their models and inputs."""
