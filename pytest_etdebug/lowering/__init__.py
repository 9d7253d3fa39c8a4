"""Exports, quantizes and lowers a model, and observes the passes."""
