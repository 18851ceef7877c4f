"""A client whose graphs are distributed as they are made."""

import numpy as np

from fanin import Client
from fanin.protocol import commands
from fanin_service.engine import Engine


class Scattering:
    """Edges go to parts at random, so that nearly every node is split, and some parts lack a relation."""

    def __init__(self, engine, parts):
        self.engine, self.parts, self._random = engine, parts, np.random.default_rng(0)

    def send(self, command):
        reply = self.engine.send(command)
        if isinstance(command, commands.CreateGraph):
            edge_part = [self._random.integers(self.parts, size=each["num_edges"]) for each in reply["relations"]]
            reply = self.engine.send(commands.Distribute(commands.GraphRef(reply["name"]), edge_part, self.parts))
        return reply

    def close(self):
        for entry in self.engine.catalog.all():
            self.engine.send(commands.DeleteGraph(commands.GraphRef(entry.name)))


def start(workers=3):
    return Engine.on_device("cpu", workers=workers, worker_timeout=60)


def connect(engine):
    return Client(Scattering(engine, 3))
