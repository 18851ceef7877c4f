"""The REST service. A route decodes, calls the SDK on this process's engine, and encodes."""
