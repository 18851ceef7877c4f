"""Which graphs exist, where each is now, and who may use how much memory."""
