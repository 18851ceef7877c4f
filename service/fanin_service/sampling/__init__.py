"""Finding and sampling the edges around some nodes."""
