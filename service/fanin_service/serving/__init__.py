"""Deployed programs: keeping them, and answering with them."""
