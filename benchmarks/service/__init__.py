"""The service itself: `python -m benchmarks.service.NAME`, for transport, serving or soak."""
