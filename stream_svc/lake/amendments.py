"""The amendments that corrections have made to the streams' job state.

Only a stream's owner can change its state. Until it has done so, readers apply them instead.
"""

import asyncio
import secrets

import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import as_ints, concat, empty_batch
from stream_svc.engine.amendments import AMENDMENT
from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.encoding import decode_state, encode_state
from stream_svc.lake.findings import damage_of
from stream_svc.lake.format import Published
from stream_svc.lake.rewrite_log import Rewrite, newest_correction
from stream_svc.lake.store import Store
from stream_svc.model.tables import LONG, TEXT, conformed

ADDRESSED = pa.schema([*AMENDMENT, ("stream", TEXT), ("after_correction", LONG)])


class Amendments:
    """Those of one correction, which include the earlier ones that were still waiting."""

    def __init__(
        self, correction: Rewrite | None = None, rows: pa.RecordBatch | None = None
    ) -> None:
        self.correction = correction or Rewrite()
        self._rows = empty_batch(ADDRESSED) if rows is None else rows

    @classmethod
    async def of(cls, store: Store, correction: Rewrite) -> "Amendments":
        """Raises FencedError if a later correction has removed them."""
        if not (file := correction.amendments):
            return cls(correction)
        data = await store.get(file.visible)
        if damage := await asyncio.to_thread(damage_of, file.visible, data, file):
            if (await newest_correction(store, correction)).seq != correction.seq:
                raise FencedError("another command has corrected the lake meanwhile")
            raise HaltError(f"{damage.text}: put an intact copy of it back")
        return cls(
            correction, concat([conformed(b, ADDRESSED) for b in decode_state([data or b""])])
        )

    async def newest(self, store: Store) -> "Amendments":
        """These, unless the lake has been corrected again."""
        while True:
            correction = await newest_correction(store, self.correction)
            if correction.seq == self.correction.seq:
                return self
            try:
                return await Amendments.of(store, correction)
            except FencedError:
                continue

    def waiting_for(self, stream: str, taken_in: int) -> pa.RecordBatch:
        """`taken_in` is the `corrections` of the stream's commit."""
        if not len(self._rows):
            return self._rows
        ours = self._rows.filter(pc.equal(self._rows["stream"], stream))
        return ours.filter(as_ints(ours["after_correction"]) >= taken_in)


async def stage_amendments(
    store: Store, after: int, rows: list[pa.RecordBatch]
) -> Published | None:
    if (data := await asyncio.to_thread(encode_state, filter(len, rows))) is None:
        return None
    key = await store.stage(f"{fmt.AMENDMENTS_FOLDER}/{after:020}-{secrets.token_hex(8)}.bin", data)
    return Published(key, sum(map(len, rows)), len(data), fmt.checksum(data))
