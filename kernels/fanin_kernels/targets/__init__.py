"""The devices: how each allocates, copies, tiles and launches."""
