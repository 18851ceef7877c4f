"""What stands between a socket and a route: the gate, keys, admission and metrics."""
