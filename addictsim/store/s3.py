"""Reaching S3-compatible storage. Credentials come from the AWS SDK's usual sources and are never held or shown."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pyarrow import fs

from addictsim.basics import InputError

SCHEME = "s3://"
_ATTEMPTS = 11
"""The pauses between them double from 50 ms, and add up to 26 s. S3 answers 503 for a while as it scales up."""
_FIXES = {
    "NO_SUCH_BUCKET": "its bucket does not exist: create it, or correct the name",
    "ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|ExpiredToken|InvalidToken|status 40[13]": (
        "access was denied: check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and their rights to the bucket"
    ),
    "NETWORK_CONNECTION|REQUEST_TIMEOUT": "the server does not answer: check AWS_ENDPOINT_URL and the network",
    "status 301|PermanentRedirect|AuthorizationHeaderMalformed": "its bucket is in another region: set AWS_REGION",
    "copy source is larger": "one of its files is over the 5 GiB that S3 can move: use a folder on a disk",
}


def checked(uri: str) -> str:
    """The address in its one spelling. A refused one is not quoted, since it can hold credentials."""
    if not uri.lower().startswith(SCHEME):
        raise InputError("A run is a folder on a local or shared disk, or s3://BUCKET/PREFIX: give one of those.")
    names = [name for name in uri[len(SCHEME) :].split("/") if name]
    if not names or not re.fullmatch(r"[\w.-]+", names[0]) or "?" in uri or {".", ".."} & set(names):
        raise InputError(
            "Give a run on S3 as s3://BUCKET/PREFIX and no more. Credentials, region and server go in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
        )
    return SCHEME + "/".join(names)


class _Retrying(fs.S3FileSystem):
    """Arrow's client with more attempts. It keeps them when pickled for another node, which Arrow's own does not."""

    def __init__(self, options: dict[str, Any]) -> None:
        attempts = os.environ.get("AWS_MAX_ATTEMPTS", "")
        retries = (int(attempts) if attempts.isdecimal() else _ATTEMPTS) - 1
        super().__init__(**options, retry_strategy=fs.AwsDefaultS3RetryStrategy(max(retries, 0)))
        self.options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return _Retrying, (self.options,)


def from_uri(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system and path of any PyArrow URI. One on S3 gets the retries that runs have."""
    found, path = fs.FileSystem.from_uri(uri)
    # Pickling is the only way in which Arrow shows the options that it has parsed.
    return _Retrying(found.__reduce__()[1][0]) if found.type_name == "s3" else found, path


def delta_options(client: _Retrying) -> dict[str, str]:
    """What a URI said about its server, in the words of the deltalake library, which has a client of its own."""
    options = client.options
    if (server := options["endpoint_override"]) and "://" not in server:
        server = f"{options['scheme']}://{server}"
    given = {
        "AWS_ACCESS_KEY_ID": options["access_key"],
        "AWS_SECRET_ACCESS_KEY": options["secret_key"],
        "AWS_REGION": client.region,
        "AWS_ENDPOINT_URL": server,
        "AWS_ALLOW_HTTP": "true" if str(server).startswith("http:") else None,
    }
    return {name: value for name, value in given.items() if value}


def endpoint() -> str | None:
    """The server that the environment names in place of Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def store() -> fs.FileSystem:
    """One client a process, until the variables change."""
    return _client(hash(frozenset((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))))


@lru_cache(maxsize=4)
def _client(_variables: int) -> fs.FileSystem:
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None
    # A server can be silent while it copies a large part, for longer than the SDK's own limit of 3 seconds.
    patience = {"connect_timeout": 10, "request_timeout": 120}
    # Opening late makes a small file one request in place of three.
    return _Retrying({"endpoint_override": endpoint(), "region": region, "allow_delayed_open": True, **patience})


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turn the SDK's complaint into one line. Only its code is kept, since a server's words can quote a key."""
    try:
        yield
    except OSError as error:
        if not (found := re.search(r"AWS Error (\w+( \(HTTP status \d+\))?)", str(error))):
            raise
        raise refusal(location, found[1], str(error).partition("AWS Error")[2]) from None


def refusal(location: str, code: str, words: str = "") -> InputError:
    """The one-line error for a server's code, with its usual fix."""
    other = f"the server answered {code}: check that it is up and has room"
    fix = next((fix for signs, fix in _FIXES.items() if re.search(signs, code + words)), other)
    return InputError(f"Cannot use {location}, as {fix}.")
