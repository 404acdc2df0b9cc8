"""The place of the Celery adapter, which reads nothing yet."""

from collections.abc import Iterable

from stream_svc.adapters.base import Adapter, Item, Piece
from stream_svc.errors import ServiceError


class Celery(Adapter):
    name = "celery"
    formats = ("celery",)

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        return None

    def read(self, piece: Piece) -> Iterable[Item]:
        raise ServiceError(f"{piece.format} cannot be read yet")
