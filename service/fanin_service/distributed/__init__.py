"""Graphs across several workers, on torch.distributed. docs/service-internals.md has the outline.

Coordinator   `runner` and `moves` make jobs (`dispatch`, `holdings`) for the `cluster`, which keeps one `group`
              going and starts the local `processes`
Between       workers join in the `lobby`, take orders over `links`, and exchange over their `mesh`
Worker        a `worker` carries out `orders` on its `shard`, with the `steps` that only it has
"""
