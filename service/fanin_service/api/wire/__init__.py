"""Bodies and replies in each format."""
