class KernelUnavailable(RuntimeError):
    """A device is missing, or a kernel could not be built or loaded."""
