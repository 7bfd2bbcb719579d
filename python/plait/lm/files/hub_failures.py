"""Says why a request to the Hugging Face Hub failed, given the error that its client raised."""

import errno
import json
import os
from urllib.parse import urlsplit

from huggingface_hub import constants, errors
from huggingface_hub.utils import httpx, parse_ratelimit_headers  # type: ignore[attr-defined]

from plait.lm.errors import summary

NO_ROOM_WARNING = "Not enough free disk space"
_WRONG_SIZE = "Consistency check failed"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_ANOTHER_CACHE = "set HF_HUB_CACHE to another folder"
_NEW_TOKEN = "correct or unset HF_TOKEN, or run `hf auth login`"


class InvalidResponseError(Exception):
    """A server answered, but not as the Hub does."""


def cause_of(error: Exception, revision: str) -> str:
    """A clause that names the cause, and the way out if there is one."""
    # The client reports many causes as a file that is not in the cache.
    while isinstance(error, errors.LocalEntryNotFoundError) and isinstance(
        error.__cause__, Exception
    ):
        error = error.__cause__
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on; to download, unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE"
    if isinstance(error, errors.HfHubHTTPError):
        return _refusal(error, revision)
    if isinstance(error, errors.HFValidationError):
        return f"the Hub has no such names: {summary(error)}"
    # These quote the request's headers, and so the token.
    if isinstance(error, httpx.LocalProtocolError | UnicodeEncodeError):
        return f"your Hugging Face token has a character that no token has; {_NEW_TOKEN}"
    if isinstance(error, httpx.TransportError) or str(error).startswith(_WRONG_SIZE):
        return _broken_connection(error)
    if isinstance(error, InvalidResponseError | errors.FileMetadataError | json.JSONDecodeError):
        return f"{_host()} does not answer as the Hub does; check HF_ENDPOINT and any proxy"
    return _local_fault(error)


def _refusal(error: errors.HfHubHTTPError, revision: str) -> str:
    status = error.response.status_code
    said = f": {summary(error.server_message)}" if error.server_message else ""
    # With no token, 401 is also the answer for a repository that is private or does not exist.
    if status == 401 and "authorization" in error.response.request.headers:
        return f"the Hub refused your token (HTTP 401{said}); {_NEW_TOKEN}"
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms on the Hugging Face Hub, then set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the Hub has no revision {revision!r} of it; give a revision that it has"
    if isinstance(error, errors.RepositoryNotFoundError) or status == 401:
        return "the Hub has no such model that you can see; if it is private, set HF_TOKEN"
    # A mirror may not say which of the two it lacks.
    if status == 404 and "/revision/" in error.response.request.url.path:
        return f"the Hub has no such model, or no revision {revision!r} of it"
    if status == 429:
        return f"the Hub's rate limit is reached (HTTP 429{said}); {_when_to_retry(error)}"
    if status >= 500:
        return f"the Hub is failing (HTTP {status}{said}); try again later"
    return f"the Hub refused the request (HTTP {status}{said})"


def _when_to_retry(error: errors.HfHubHTTPError) -> str:
    limit = parse_ratelimit_headers(error.response.headers)
    seconds = str(limit.reset_in_seconds if limit else error.response.headers.get("Retry-After"))
    advice = f"try again in {seconds} seconds" if seconds.isdecimal() else "try again later"
    if "authorization" in error.response.request.headers:
        return advice
    return f"{advice}, or set HF_TOKEN for a higher limit"


def _broken_connection(error: Exception) -> str:
    if isinstance(error, httpx.ProxyError):
        return f"the proxy refused to reach {_host()} ({summary(error)})"
    if isinstance(error, httpx.TimeoutException):
        return f"{_host()} did not answer in time; check the network"
    if isinstance(error, httpx.UnsupportedProtocol):
        return "HF_ENDPOINT is not an address that starts with https:// or http://"
    if isinstance(error, httpx.ConnectError):
        return f"there is no connection to {_host()} ({summary(error)}); check the network"
    return f"the connection to {_host()} broke off ({summary(error)}); check the network"


def _local_fault(error: Exception) -> str:
    cache = constants.HF_HUB_CACHE
    # Xet, which downloads large files, gives only the system's words for an error.
    is_full = any(os.strerror(number) in str(error) for number in _NO_ROOM)
    if is_full or str(error).startswith(NO_ROOM_WARNING):
        return f"the disk of {cache} is full ({summary(error)}); free some, or {_ANOTHER_CACHE}"
    if isinstance(error, OSError) and error.errno is not None:
        return f"the cache {cache} cannot be written ({error.strerror}); {_ANOTHER_CACHE}"
    return f"the Hub's client failed with {type(error).__name__}: {summary(error)}"


def _host() -> str:
    """Without any password that the address has."""
    return urlsplit(constants.ENDPOINT).netloc.rpartition("@")[2] or constants.ENDPOINT
