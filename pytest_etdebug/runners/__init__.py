"""Executes a program for a dump."""
