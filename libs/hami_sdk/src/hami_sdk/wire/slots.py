"""The slot list that records a grant: `;GPU-a,NVIDIA,3000,30:GPU-b,NVIDIA,3000,30:;`.

Each container has a slot ended by `;`, init containers first. A slot holds one share for each of its cards.
"""

from collections.abc import Iterable

from msgspec import Struct

from hami_sdk.model.errors import WireError
from hami_sdk.model.quantity import INT32_MAX

MAX_SHARES = 8192  # This is for one vendor in one pod. It allows the most containers, each with the most cards.


class Share(Struct, frozen=True, gc=False):
    """One container's part of one card, as a grant records it."""

    card: str
    word: str
    memory: int  # MiB
    cores: int


def encode_slots(slots: Iterable[Iterable[Share]]) -> str:
    return "".join("".join(f"{s.card},{s.word},{s.memory},{s.cores}:" for s in slot) + ";" for slot in slots)


def decode_slots(text: str) -> list[list[Share]]:
    """Empty slots are kept, and there may be more of them than containers: HAMi's plugins add one at each rewrite."""
    if text.count(":") > MAX_SHARES:
        raise WireError(f"it has more than {MAX_SHARES} shares")
    pieces = text.removesuffix(";").split(";") if text else []
    return [[_decode_share(share) for share in slot.split(":") if "," in share] for slot in pieces]


def _decode_share(text: str) -> Share:
    fields = text.split(",")
    if len(fields) < 4:
        raise WireError(f"share {text[:120]!r} is not <card>,<word>,<memory>,<cores>")
    return Share(fields[0], fields[1], read_count(fields[2]), read_count(fields[3]))


def read_count(text: str) -> int:
    if not (len(text) <= 10 and text.isascii() and text.isdigit() and int(text) <= INT32_MAX):
        raise WireError(f"{text[:40]!r} is not a whole number from 0 to {INT32_MAX}")
    return int(text)
