"""API keys."""

import hashlib
import hmac

from fanin.errors import Unauthenticated


class Keys:
    """With no key set, everyone may write."""

    def __init__(self, read_write: str | None, read_only: str | None) -> None:
        self._digests = [_digest(key.encode()) if key else b"" for key in (read_write, read_only)]
        self.required = any(self._digests)

    def may_write(self, authorization: bytes) -> bool:
        """Raises Unauthenticated unless the header holds one of the keys."""
        if not self.required:
            return True
        scheme, _, token = authorization.partition(b" ")
        # Digests are of one length, and both are compared, so the time taken says nothing about either key.
        given = _digest(token.strip())
        writes, reads = (hmac.compare_digest(given, digest) for digest in self._digests)
        if scheme.lower() != b"bearer":
            raise Unauthenticated("this service needs an API key; send `Authorization: Bearer KEY`, or pass api_key=")
        if not writes | reads:
            raise Unauthenticated("the API key is not one that this service knows")
        return writes


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
