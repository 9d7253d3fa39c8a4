"""The pytest side: options, the fixtures, what each test did, and what the whole run did."""
