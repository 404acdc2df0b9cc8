"""One error per way of reacting. Each message gives the cause and, where there is one, a remedy."""


class ServiceError(Exception):
    """An expected failure: print the message, with no traceback, and exit 1."""


class SettingsError(ServiceError):
    """The call or a setting is wrong: print the message and exit 2."""


class UnavailableError(ServiceError):
    """The store, the registry or the broker did not answer: fail at start-up, retry afterwards."""


class HaltError(ServiceError):
    """Going on would lose or double rows: stop this stream until an administrator acts."""


class FencedError(ServiceError):
    """Another writer owns the stream: drop what is uncommitted and claim it again."""


class BadRecordError(Exception):
    """One record is unusable: store it in `rejects` with this reason and go on."""
