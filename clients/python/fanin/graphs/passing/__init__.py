"""DGL's message passing and vertex programs. Both trace the caller's Python into one program."""
