"""Dataclass fields that carry their help and bounds, for the nodes, the commands and validation alike."""

from dataclasses import field, fields
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from ..errors import UniSliderError
from .limits import MAX_VALUE, MIN_VALUE


def make_field[T](default: T, help: str, minimum: float | None = None, maximum: float | None = None) -> T:
    return field(default=default, metadata={"help": help, "minimum": minimum, "maximum": maximum})


def validate_fields(settings: Any) -> None:
    """Convert each field of the frozen dataclass `settings` to its annotated type, and check its bounds."""
    for spec in fields(settings):
        bounds = (spec.metadata.get("minimum"), spec.metadata.get("maximum"))
        value = validate_value(spec.name, getattr(settings, spec.name), spec.type, *bounds)
        object.__setattr__(settings, spec.name, value)


def validate_value(
    name: str, value: Any, annotation: Any, minimum: float | None = None, maximum: float | None = None
) -> Any:
    """Return `value` as an instance of `annotation`, or raise a `UniSliderError` that names the parameter `name`."""
    try:
        return _get_type_adapter(annotation, minimum, maximum).validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        resolved = getattr(annotation, "__value__", annotation)  # of a `type` alias
        if get_origin(resolved) is Literal:
            expectation = f"must be one of {', '.join(get_args(resolved))}"
        elif details["type"] in ("greater_than_equal", "less_than_equal"):
            expectation = f"must be between {minimum} and {maximum}"
        else:
            expectation = details["msg"].removeprefix("Input ")
        raise UniSliderError(f"{name} {expectation}, got {value!r}.") from error


def describe_validation_error(error: ValidationError) -> str:
    """Return the location and the message of the first of pydantic's errors."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def check_value(value: float, name: str = "value", minimum: float = MIN_VALUE, maximum: float = MAX_VALUE) -> None:
    """Check a position of the handle."""
    if not minimum <= value <= maximum:
        hint = f": {value:g}% is {value / 100:g}" if 2 <= abs(value) <= 100 * maximum else ""
        raise UniSliderError(f"{name} must be between {minimum:g} and {maximum:g}, got {value:g}{hint}.")


@cache
def _get_type_adapter(annotation: Any, minimum: float | None, maximum: float | None) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[annotation, Field(ge=minimum, le=maximum)])
