"""The routes, a module for each topic, and the shapes of their bodies."""
