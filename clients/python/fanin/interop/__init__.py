"""Other libraries' graphs, and the rules that code written for them expects."""
