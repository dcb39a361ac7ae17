"""The error for a user's mistake, and the check of a public function's arguments against its annotations.

An error names the argument and the type that it was given, and never quotes the value, which could name a user.
"""

import inspect
import numbers
import os
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, wraps
from pathlib import Path, PurePath
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, Unpack, get_args, get_origin, get_type_hints

from addictsim.suggestions import did_you_mean

_KINDS = {
    NoneType: "None",
    str: "text",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    Path: "a path",
    Callable: "a function",
}


class InputError(Exception):
    """A mistake that the user can put right. The message is one line with the cause and the fix, and names no user."""


class _WrongType(Exception):
    """Its message says what was given."""


def checked[Function: Callable[..., Any]](function: Function, settings: Collection[str] | None = None) -> Function:
    """Raise `InputError` for an argument that is unknown, missing or of the wrong type.

    `settings` are the keywords that the function's `**` takes. Their values are left for it to check.
    """
    # Annotations are read only when a call needs them, as they may name a class that is still being defined.
    signature = inspect.signature(function, annotation_format=Format.STRING)
    name = function.__qualname__.removesuffix(".__init__")
    rest = next((own for own in signature.parameters.values() if own.kind is own.VAR_KEYWORD), None)
    plain = [key for key, own in signature.parameters.items() if own is not rest and own.kind is not own.VAR_POSITIONAL]

    @cache
    def annotation(key: str) -> Any:
        written = signature.parameters[key].annotation
        try:
            return eval(written, inspect.unwrap(function).__globals__) if isinstance(written, str) else written
        except NameError:  # of a type that is imported only for the type checker; the function checks that itself
            return Any

    unpacked = annotation(rest.name) if rest else None
    typed = get_type_hints(get_args(unpacked)[0]) if get_origin(unpacked) is Unpack else {}
    takes_any = rest is not None and settings is None and not typed

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not takes_any:
            require_known(name, keywords, [*plain, *typed, *(settings or ())])
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            usage = ", ".join(own for own in plain if own != "self") + (", setting=value, ..." if rest else "")
            raise InputError(f"{name} was called with {_mistake(error)}: call it as {name}({usage}).") from None
        for key in [key for key in plain if key in bound.arguments and key != "self"]:
            bound.arguments[key] = conformed(key, bound.arguments[key], annotation(key))
        given = bound.kwargs
        given |= {key: conformed(key, given[key], kind) for key, kind in typed.items() if given.get(key) is not None}
        return function(*bound.args, **given)

    return call  # type: ignore[return-value]


def require_known(name: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that the function of this name does not take."""
    for keyword in given:
        if keyword not in known:
            raise InputError(f"{name} has no setting called {keyword}.{did_you_mean(keyword, known)}")


def _mistake(error: TypeError) -> str:
    text = str(error).replace("'", "")
    return text.replace("missing a required argument:", "no").replace("multiple values for argument", "two values for")


def conformed(name: str, value: Any, annotation: Any) -> Any:
    """The value as the annotation has it: any path as a `Path`, any number as Python's, and any series as a list."""
    try:
        return _conform(value, annotation)
    except _WrongType as wrong:
        hint = " Give its .path." if hasattr(value, "location") and "a path" in _expected(annotation) else ""
        raise InputError(f"{name} must be {_expected(annotation)}, and is {wrong}.{hint}") from None


def _taken_apart(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    if isinstance(annotation, TypeAliasType):
        try:
            return _taken_apart(annotation.__value__)
        except NameError:  # as in `checked`
            return Any, ()
    return get_origin(annotation) or annotation, get_args(annotation)


def _conform(value: Any, annotation: Any) -> Any:
    kind, parts = _taken_apart(annotation)
    if kind is Union:
        reasons = []
        for part in parts:
            try:
                return _conform(value, part)
            except _WrongType as wrong:
                reasons.append(str(wrong))
        raise _WrongType(max(reasons, key=len))
    if kind is Literal:
        if isinstance(value, str | int) and value in parts:
            return value
        raise _WrongType("something else" if isinstance(value, str) else described(value))
    if kind in (Sequence, list, tuple) and _is_series(value):
        items = value.to_pylist() if hasattr(value, "to_pylist") else value
        return (tuple if kind is tuple else list)(_item(own, parts[0] if parts else Any, value) for own in items)
    if kind in (Mapping, dict) and isinstance(value, Mapping):
        key_kind, value_kind = parts or (Any, Any)
        return {_item(key, key_kind, value): _item(own, value_kind, value) for key, own in value.items()}
    if kind is Path and isinstance(value, os.PathLike):
        return Path(os.fsdecode(value))
    if kind is str and isinstance(value, str) and "\0" in value:
        raise _WrongType("text with a null character in it")
    if kind is Callable and callable(value) and parts and isinstance(parts[0], list):
        _require_arity(value, len(parts[0]))
    if kind in (bool, int, float) and _is_number(value, kind):
        return kind(value)
    if kind not in (bool, int, float, Sequence, list, tuple) and (not _is_checkable(kind) or isinstance(value, kind)):
        return value
    raise _WrongType(described(value))


def _is_number(value: Any, kind: type) -> bool:
    if type(value).__name__ == "bool":  # NumPy's too, which is no subclass of Python's
        return kind is bool
    return kind is not bool and isinstance(value, numbers.Integral if kind is int else numbers.Real)


def _require_arity(function: Any, count: int) -> None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        raise _WrongType(f"a function that cannot be called with {count} argument{'s' if count != 1 else ''}") from None
    except ValueError:
        return  # it is built in, and shows no signature


def _item(value: Any, annotation: Any, container: Any) -> Any:
    try:
        return _conform(value, annotation)
    except _WrongType as wrong:
        raise _WrongType(f"{described(container)} that holds {wrong}") from None


def _is_checkable(kind: Any) -> bool:
    return isinstance(kind, type) and kind not in (Any, inspect.Parameter.empty) and not vars(kind).get("_is_protocol")


def _is_series(value: Any) -> bool:
    """Text, a mapping and a table can be looped over too, but whoever gives one does not mean its parts."""
    is_whole = isinstance(value, str | bytes | Mapping) or hasattr(value, "columns") or getattr(value, "ndim", 1) != 1
    return isinstance(value, Iterable) and not is_whole and not hasattr(value, "model_dump")


def _expected(annotation: Any) -> str:
    kind, parts = _taken_apart(annotation)
    if kind is Union:
        # Text beside a path stands for that path, and None for leaving the argument out.
        return " or ".join(
            _expected(own) for own in parts if own is not NoneType and not (own is str and Path in parts)
        )
    if kind is Literal:
        return f"one of {', '.join(map(str, parts))}"
    if kind in (Sequence, list, tuple):
        return f"a list in which each is {_expected(parts[0])}" if parts and parts[0] is not Any else "a list"
    if kind in (Mapping, dict):
        return f"a dict from a name to {_expected(parts[1])}" if parts and parts[1] is not Any else "a dict"
    return _KINDS.get(kind) or _with_article(getattr(kind, "__name__", str(kind)))


def described(value: Any) -> str:
    """What kind of thing a value is, for an error."""
    if value is None or isinstance(value, bool):
        return str(value)
    kind: Any = Path if isinstance(value, PurePath) else type(value)
    library = {"pandas": "pandas ", "polars": "Polars ", "numpy": "NumPy "}.get(kind.__module__.partition(".")[0], "")
    if kind is float:
        return "a decimal number"
    kind = Callable if inspect.isroutine(value) else kind
    return _KINDS.get(kind) or _with_article(library + kind.__name__)


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeiou' else 'a'} {noun}"
