"""What a service tells the replicas that follow it, and what it knows of them."""

import time

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.protocol import commands
from fanin.protocol.commands import Document, Follow
from fanin_service import calls
from fanin_service.store.disk.journal import position_of
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.entry import Entry
from fanin_service.store.residency.feed import FOLLOWED_SECONDS

MOST_WAIT, MOST_REPLICAS, REPLY_BYTES = 10, 64, 2**24


class Source:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._replicas = catalog, dict[str, tuple[float, Follow]]()

    def answer(self, command: Follow) -> Document:
        """As soon as the replica lacks something. A graph that cannot be read here has the head null."""
        commands.check_name(command.replica, "replica")
        for name, position in command.positions.items():
            if len(position) != 3 or type(position[1]) is not int:
                raise InvalidArgument(f"the position of {quote(name)} is {quote(position)}; pass [id, version, stamp]")
        feed, until = self._catalog.feed, time.monotonic() + min(command.wait, MOST_WAIT)
        feed.follow()
        others = [each for each in self._replicas.items() if each[0] != command.replica][1 - MOST_REPLICAS :]
        self._replicas = dict([*others, (command.replica, (time.monotonic(), command))])
        while True:
            changes, entries = feed.changes, self._named()
            heads: Document = {each["name"]: None for each in self._catalog.damage() if each["name"]}
            heads |= {name: position_of(x.description) for name, x in entries.items() if x.graph or name not in heads}
            behind = [name for name, head in heads.items() if head and head != command.positions.get(name)]
            behind = [name for name in behind if name not in command.paused]
            if behind or command.positions.keys() - heads.keys() or not time.monotonic() < until:
                break
            calls.check()
            feed.wait(changes, min(until - time.monotonic(), 2 * calls.POLL_SECONDS))
        payloads, records, copied, size = [], list[list[str | int]](), [], 0
        for name in behind:
            known, before = command.positions.get(name), len(records)
            for payload in feed.between(known, heads[name], entries[name].journal) if known else ():
                if size > REPLY_BYTES and len(records) > before:  # so that no graph starves another
                    break
                payloads.append(payload)
                records.append([name, len(payload)])
                size += len(payload)
            else:
                copied += [name] * (len(records) == before)
        calls.hold(size)
        data = np.frombuffer(b"".join(payloads), np.uint8)
        return {"heads": heads, "copy": copied, "records": records, "data": data}

    def describe(self) -> list[Document]:
        """Each replica that has asked lately, and how many versions it lacked then or has missed since."""
        now, heads = time.monotonic(), {name: position_of(x.description) for name, x in self._named().items()}

        def missed(positions: Document) -> int:
            known = ((head, positions.get(name)) for name, head in heads.items())
            return sum(abs(head[1] - own[1]) if own and own[0] == head[0] else head[1] for head, own in known)

        return [
            {
                "name": name,
                "silent_seconds": now - seen,
                "lag_versions": (versions := missed(asked.positions)),
                "lag_seconds": max(0, min(1e9, asked.lag_seconds or 0)) + max(0, now - seen - asked.wait)
                if versions
                else 0,
            }
            for name, (seen, asked) in sorted(self._replicas.items())
            if now < seen + FOLLOWED_SECONDS
        ]

    def _named(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self._catalog.all() if commands.is_named(entry.name)}
