"""Building and searching adjacencies."""
