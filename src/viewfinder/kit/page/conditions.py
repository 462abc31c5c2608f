"""The `requiredWhen` conditions of form fields. The browser evaluates them identically."""

import math
import operator
from collections.abc import Callable, Mapping

from viewfinder.kit.page.schemas import JsonObject

_COMPARISONS: Mapping[str, Callable[[float, float], bool]] = frozendict(
    {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
)


def check_condition(condition: JsonObject) -> None:
    """Raise `ValueError` if `condition` is malformed."""
    operands = condition.get("anyOf", condition.get("allOf"))
    if operands is not None:
        for operand in operands:
            check_condition(operand)
        return
    has_valid_operator = "op" not in condition or condition["op"] in _COMPARISONS
    if not ("property" in condition and "value" in condition and has_valid_operator):
        raise ValueError(f"{condition} needs a property, a value, and no op but >, >=, < or <=")


def evaluate_condition(condition: JsonObject, values: JsonObject) -> bool:
    """Return whether `condition` is true for the form's `values`."""
    if "anyOf" in condition:
        return any(evaluate_condition(operand, values) for operand in condition["anyOf"])
    if "allOf" in condition:
        return all(evaluate_condition(operand, values) for operand in condition["allOf"])
    actual = values.get(condition["property"])
    expected = condition["value"]
    if actual is None:
        return False
    if symbol := condition.get("op"):
        return _COMPARISONS[symbol](_to_javascript_number(actual), _to_javascript_number(expected))
    accepted_values = expected if isinstance(expected, list) else [expected]
    return _to_javascript_string(actual) in map(_to_javascript_string, accepted_values)


def _to_javascript_number(value: object) -> float:
    try:
        return float(_to_javascript_string(value))
    except ValueError:
        return math.nan


def _to_javascript_string(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
