"""Arrow Flight, as a second door to the REST routes.

It is served with grpcio. pyarrow's Flight server decompresses a batch before its size can be checked, cannot end a
stalled upload or a shutdown, and starts a thread for every call.
"""
