"""Exports, quantizes and lowers a model."""
