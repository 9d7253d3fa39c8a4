"""Terminal, JSON and HTML reports. They work on plain data, which crosses from pytest-xdist workers as it is."""
