"""Models that nobody wrote: the same for a given name, on every machine."""
