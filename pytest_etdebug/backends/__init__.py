"""What is particular to one backend, in a module named after it. ``catalog`` and ``blobs`` list them."""
