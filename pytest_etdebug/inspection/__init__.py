"""Asks the installed Inspector, along the object path and the file path."""
