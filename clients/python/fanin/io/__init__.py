"""Graphs from the files that people have. What is ambiguous or damaged is refused, never guessed.

A source becomes bytes (`content`, `archives`), whose format is told from their start (`formats`). Text (`delimited`,
`layout`) and binary columns (`columnar`) both become a `Table`, from which `ids`, `id_columns` and `fields` make
arrays. A new graph format is a module that returns a `GraphFile`, and an entry in `formats` and in `graphs`.
DGL's files, which are written too, have the folder `dgl`.
"""
