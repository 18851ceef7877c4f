"""The service itself: `python -m benchmarks.service.transport` and `python -m benchmarks.service.soak`."""
