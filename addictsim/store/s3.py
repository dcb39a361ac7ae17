"""Reaching S3-compatible storage. Credentials come from the AWS SDK's usual sources and are never held or shown."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from pyarrow import fs

from addictsim.basics import InputError

SCHEME = "s3://"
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


def endpoint() -> str | None:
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
    return fs.S3FileSystem(endpoint_override=endpoint(), region=region, allow_delayed_open=True, **patience)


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
    other = f"the server answered {code}: check that it is up and has room"
    fix = next((fix for signs, fix in _FIXES.items() if re.search(signs, code + words)), other)
    return InputError(f"Cannot use {location}, as {fix}.")
