"""From a program to a plan: simplify, fuse into stages, emit C++."""
