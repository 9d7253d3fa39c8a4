"""Case files, the built-in suite, and the collectors that make tests of them."""
