"""The record of idempotency keys, by which a repeated edit is told from a new one."""

from collections.abc import Sequence

from fanin_service.store.model.numbering import Numbering

_BYTES_EACH = 400  # two strings and a pair, and their places in two lists and two dicts


class IdempotencyKeys:
    """The latest idempotency keys, each with a digest of its request."""

    KEPT = 2**16

    def __init__(self, keys: Numbering | None = None, requests: Numbering | None = None) -> None:
        self._keys, self._requests = keys or Numbering(), requests or Numbering()

    @classmethod
    def of(cls, pairs: Sequence[Sequence[str]]) -> "IdempotencyKeys":
        latest = {pair[0]: pair[1] for pair in pairs[-cls.KEPT :]}
        return cls(Numbering(list(latest)), Numbering(list(latest.items())))

    def __len__(self) -> int:
        return self._keys.count

    @property
    def nbytes(self) -> int:
        return _BYTES_EACH * len(self)

    def pairs(self) -> list[tuple[str, str]]:
        return self._requests.items()

    def has(self, key: str, digest: str | None = None) -> bool:
        return (self._keys.position(key) if digest is None else self._requests.position((key, digest))) >= 0

    def extended(self, key: str, digest: str) -> "IdempotencyKeys":
        # Forgetting in bulk, at twice the number kept, costs each edit a fixed share.
        kept = self if len(self) < 2 * self.KEPT else IdempotencyKeys.of(self.pairs())
        return IdempotencyKeys(kept._keys.extended([key]), kept._requests.extended([(key, digest)]))
