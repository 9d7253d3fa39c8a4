"""What belongs to no step."""
