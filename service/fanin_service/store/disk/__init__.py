"""The data directory: manifests, parts and journals."""
