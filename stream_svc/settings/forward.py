"""The settings of `forward`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import DirectoryPath, SecretStr

from stream_svc.settings import types as t
from stream_svc.settings.base import TOPIC, FileSettings, OutageSettings, setting
from stream_svc.settings.kafka import KafkaSettings, RegistrySettings

HTTP_PORTS = range(9465, 9497)
"""Just above the service's own."""


class ForwardSettings(KafkaSettings, FileSettings, RegistrySettings, OutageSettings):
    topic: t.Topic = setting(TOPIC)
    follow: bool = setting("Keep reading as the sources grow, until stopped.", False)
    since: Annotated[str, t.Shown("TIME")] | None = setting(
        "Skip jobs that ended before this time.", None
    )
    key_by: Literal["job_id", "job_set"] = setting(
        "Key each record by the cluster and this field.", "job_id"
    )
    position_file: Annotated[Path, t.Shown("FILE")] | None = setting(
        "Where to save how far the sources have been read. By default, under "
        "$XDG_STATE_HOME/stream-svc or ~/.local/state/stream-svc.",
        None,
    )
    resend: bool = setting("Send whole files again, even if an earlier call sent them.", False)
    http: t.Listen | None = setting(
        "With --follow, where to serve /metrics, /healthz and /readyz. By default the first free "
        f"port of 127.0.0.1 from {HTTP_PORTS[0]}.",
        None,
    )
    poll_interval: t.PositiveDuration = setting("How often to ask a poll: source.", "30s")
    poll_timeout: t.PositiveDuration = setting("How long one of a poll's commands may take.", "2m")
    celery_exchange: t.Name = setting("The Celery application's event_exchange.", "celeryev")
    celery_transport_option: t.Names = setting(
        "One of Celery's broker_transport_options, as KEY=VALUE.", ()
    )
    celery_password: SecretStr | None = None
    celery_password_file: t.File | None = setting(
        "A file with the Celery broker's password, instead of the variable "
        "STREAM_SVC_CELERY_PASSWORD.",
        None,
    )
    schema_dir: Annotated[DirectoryPath, t.Shown("DIR")] | None = setting(
        "A folder of .avsc writer schemas, for Avro single-object encoding.", None
    )
