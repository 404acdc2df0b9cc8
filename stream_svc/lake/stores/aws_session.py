"""AWS's settings, from where the AWS CLI takes them: variables, then the profile."""

import getpass
import logging
import os
import ssl
import warnings

from botocore.config import Config
from botocore.session import Session

SYSTEM_CA_FILE = ssl.get_default_verify_paths().cafile

# It logs a failed refresh with a traceback. The store reports an outage itself.
logging.getLogger("botocore").setLevel(logging.CRITICAL)
# With no terminal, the prompt for an MFA code would take a line of the events on stdin.
warnings.filterwarnings("error", category=getpass.GetPassWarning)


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
