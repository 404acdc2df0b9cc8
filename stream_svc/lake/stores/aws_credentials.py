"""AWS's settings and keys, found as its CLI finds them, and kept fresh while the process runs."""

import getpass
import logging
import os
import ssl
import threading
import warnings
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from getpass import GetPassWarning
from typing import TYPE_CHECKING, Any

from botocore import exceptions
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.session import Session

from stream_svc.errors import ServiceError, SettingsError, UnavailableError

if TYPE_CHECKING:
    from obstore.store import S3Credential

_CHECK_SECONDS, _RETRY_SECONDS, _PATIENCE_SECONDS = 60, 1, 20
SYSTEM_CA_FILE = ssl.get_default_verify_paths().cafile

# It logs a failed refresh with a traceback. The store reports an outage itself.
logging.getLogger("botocore").setLevel(logging.CRITICAL)
# With no terminal, the prompt for an MFA code would take a line of the events on stdin.
warnings.filterwarnings("error", category=getpass.GetPassWarning)


class Credentials:
    """obstore calls this, on a thread of its own, once the keys that it holds are due."""

    refresh_threshold = timedelta(0)

    def __init__(self, session: Session) -> None:
        self._source: Any = None
        self._answer: Future[S3Credential] = Future()
        self._answer.set_result(self._keys(session))

    def __call__(self) -> "S3Credential":
        if self._answer.done() and datetime.now(UTC) >= self._due:
            self._answer = Future()
            # botocore would wait for a credential_process for ever.
            threading.Thread(target=self._refresh, daemon=True).start()
        try:
            return self._answer.result(_PATIENCE_SECONDS)
        except TimeoutError:
            raise UnavailableError(
                f"cannot get AWS credentials: no answer from {self._source.method} "
                f"in {_PATIENCE_SECONDS} s"
            ) from None

    def _refresh(self) -> None:
        # With expired keys botocore hides the cause, and waits minutes before it tries again.
        # It also never rereads the credentials file, which other programs keep fresh.
        is_stale = self._expires_within(0) or self._source.method == "shared-credentials-file"
        try:
            self._answer.set_result(self._keys(new_session() if is_stale else None))
        except ServiceError as error:
            self._due = _in(_RETRY_SECONDS)
            self._answer.set_exception(error)

    def _keys(self, session: Session | None) -> "S3Credential":
        try:
            source = session.get_credentials() if session else self._source
            if source is None:
                raise exceptions.NoCredentialsError
            keys = source.get_frozen_credentials()
        except Exception as error:  # a credential_process or a token file can cause any
            raise _explained(error) from None
        self._source = source
        self._due = _in(_RETRY_SECONDS if self._expires_within(_CHECK_SECONDS) else _CHECK_SECONDS)
        obstores_token = os.environ.get("AWS_TOKEN") if source.method == "env" else None
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token or obstores_token,
            "expires_at": self._due,
        }

    def _expires_within(self, seconds: float) -> bool:
        source = self._source
        return isinstance(source, RefreshableCredentials) and source.refresh_needed(seconds)


def _in(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


def _explained(error: Exception) -> ServiceError:
    failure = f"cannot get AWS credentials: {' '.join(str(error).split()).rstrip('.')}"
    match error:
        case exceptions.NoCredentialsError():
            return SettingsError(
                "no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or name a profile that has some in AWS_PROFILE"
            )
        case GetPassWarning():
            return SettingsError(
                "the AWS profile needs an MFA code, and there is no terminal to ask at: "
                "set the variables that `aws configure export-credentials --format env` prints"
            )
        case exceptions.PartialCredentialsError() | exceptions.InvalidConfigError():
            return SettingsError(failure)
        case exceptions.SSOError() | exceptions.TokenRetrievalError():
            return UnavailableError(f"{failure}. Log in again with `aws sso login`")
        case exceptions.SSLError():
            return UnavailableError(f"{failure}. Set AWS_CA_BUNDLE to the PEM file of its CA")
    return UnavailableError(f"{failure}. Check them with `aws sts get-caller-identity`")


def new_session() -> Session:
    def setting(in_profile: str | None, default: str | None, *variables: str) -> object:
        return in_profile, [name for name in variables if os.environ.get(name)], default, None

    ca_file = os.environ.get("REQUESTS_CA_BUNDLE") or SYSTEM_CA_FILE
    metadata = "ec2_metadata_service_endpoint"
    # botocore alone lacks some of these names, and takes an empty variable for a value.
    session = Session(
        {
            "profile": setting(None, None, "AWS_PROFILE", "AWS_DEFAULT_PROFILE"),
            "region": setting("region", "us-east-1", "AWS_REGION", "AWS_DEFAULT_REGION"),
            "ca_bundle": setting("ca_bundle", ca_file, "AWS_CA_BUNDLE"),
            metadata: setting(metadata, None, f"AWS_{metadata.upper()}", "AWS_METADATA_ENDPOINT"),
        }
    )
    session.set_default_client_config(
        Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})
    )
    return session


def is_on(variable: str) -> bool:
    """As obstore reads its own switches."""
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")
