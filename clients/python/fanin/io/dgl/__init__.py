"""DGL's binary files, with NumPy alone. `layout` describes them, and `stored` makes one graph to upload of a file."""
