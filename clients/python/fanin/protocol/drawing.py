"""A caller's arguments about a sample, in the forms that commands carry. The engine checks what they mean."""

import contextvars
import numbers
import operator
import random
import secrets
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.protocol import node_keys, times
from fanin.protocol.commands import Document

# A loader gives each batch a generator of its own, so that a batch is the same whichever worker draws it.
generator: contextvars.ContextVar[Any] = contextvars.ContextVar("generator", default=None)

seeded: random.Random | None = None  # once `fanin.seed` has been called


def integers(given: Any, label: str) -> Any:
    try:
        return operator.index(given) if node_keys.is_one(given) else [operator.index(each) for each in given]
    except TypeError:
        raise InvalidArgument(f"{label} is {quote(given)}; pass integers") from None


def seed_of(seed: Any) -> int:
    """None stands for a new one, from `fanin.seed`'s generator, or else torch's if the caller uses torch."""
    if seed is not None:
        return integers(seed, "'seed'")
    torch = sys.modules.get("torch")
    # Forked workers would all repeat one stream, whereas torch seeds each anew.
    if seeded and generator.get() is None and not (torch and torch.utils.data.get_worker_info()):
        return seeded.getrandbits(62)
    return int(torch.randint(2**62, (), generator=generator.get(), device="cpu")) if torch else secrets.randbits(62)


def chance(given: Any, label: str) -> float:
    if not isinstance(given, numbers.Real) or not 0 <= float(given) <= 1:
        raise InvalidArgument(f"{label} is {quote(given)}; pass a number from 0 to 1")
    return float(given)


def coins(p: float, count: int) -> np.ndarray:
    """Each is true with the chance `p`. With torch, they are those that DGL's transforms draw under the same seed."""
    if p == 0:
        return np.zeros(count, bool)
    if not (torch := sys.modules.get("torch")):
        return np.random.default_rng(seed_of(None)).random(count) < p
    return torch.bernoulli(torch.full((count,), p, device="cpu")).bool().numpy()


def fanout_of(fanout: Any) -> Any:
    def of_layer(each: Any) -> Any:
        if not isinstance(each, Mapping):
            return integers(each, "'fanout'")
        return {name_of(etype): integers(count, "'fanout'") for etype, count in each.items()}

    if fanout is None:
        return None
    return list(map(of_layer, fanout)) if isinstance(fanout, list | tuple) else of_layer(fanout)


def arguments(strategy: Any, prob: Any, as_of: Any, window: Any, inclusive: Any, exclude: Any) -> Document:
    """The fields of `commands.Drawing`. A dict of times is by node type."""
    for label, text in {"'strategy'": strategy, "'prob'": prob}.items():
        if not isinstance(text, str | None):
            raise InvalidArgument(f"{label} is {quote(text)}; pass a name")
    return {
        "strategy": strategy,
        "prob": prob,
        "as_of": _by_type(as_of, lambda each: times.portable(each, "'as_of'")),
        "window": times.portable_duration(window),
        "inclusive": None if inclusive is None else bool(inclusive),
        "exclude": _by_type(
            exclude, lambda each: arrays.as_positions(node_keys.listed(each, "'exclude'"), "'exclude'")
        ),
    }


def _by_type(given: Any, convert: Any) -> Any:
    if isinstance(given, Mapping):
        return {name_of(key): convert(each) for key, each in given.items()}
    return None if given is None else convert(given)


def name_of(key: Any) -> str:
    return ":".join(map(str, key)) if isinstance(key, tuple) else str(key)
