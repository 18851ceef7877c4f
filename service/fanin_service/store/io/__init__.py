"""Checked files, scratch files and mapped memory."""
