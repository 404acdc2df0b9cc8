"""Each command's settings. Flags, variables, the file's keys, help and docs all come from here."""

from stream_svc.settings import maintenance, query
from stream_svc.settings.base import Settings
from stream_svc.settings.engine import DemoSettings, IngestSettings, RunSettings
from stream_svc.settings.forward import ForwardSettings
from stream_svc.settings.simulate import SimulateSettings

COMMANDS: dict[str, type[Settings]] = {
    "run": RunSettings,
    "ingest": IngestSettings,
    "forward": ForwardSettings,
    "demo": DemoSettings,
    "simulate": SimulateSettings,
    **query.COMMANDS,
    **maintenance.COMMANDS,
}
