"""The service's two ports. A route decodes, calls the SDK on this process's engine, and encodes.

A request comes over HTTP or `flight` to the gate in `server`, which checks its key, admits it and reads its body.
One of the `routes` answers it, and `wire` encodes the answer or the error.
"""
