"""Server-side forms: their schema and destination, and how a tool asks for one."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from viewfinder import (
    ConversationInfo,
    TextLike,
    ToolContext,
    ToolError,
    UsageError,
    Wait,
    render_text,
)
from viewfinder.kit.page.conditions import check_condition, evaluate_condition
from viewfinder.kit.page.protocol import FORM_NAME_PATTERN, FormDefinition, FormRequest
from viewfinder.kit.page.schemas import JsonObject, check_schema, validate_arguments


@dataclass(frozen=True, slots=True)
class Submission:
    """A completed form, with values that match its schema."""

    values: JsonObject
    conversation: ConversationInfo
    id: str
    """Unique to this submission: use it as an idempotency key."""


@dataclass(frozen=True, slots=True)
class Form:
    """A form. Pass it to `Gateway(forms=...)` for pages to load by name, or `ask` it in a tool.

    Args:
        name: 1 to 40 letters, digits, underscores or hyphens.
        description: The form's purpose, for the model and the user.
        schema: A JSON Schema for an object. A field's `requiredWhen` makes it conditional.
        submit: A function that takes the `Submission`, or a URL to POST the values to.
        headers: Sent to that URL. Neither they nor the URL ever reach a browser.

    Raises:
        UsageError: `name` or `schema` is invalid.
    """

    name: str
    description: TextLike
    schema: JsonObject
    _: KW_ONLY
    submit: Callable[[Submission], Any] | str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not FORM_NAME_PATTERN.fullmatch(self.name):
            raise UsageError(
                f"A form cannot be named {self.name!r}. Use 1 to 40 letters, digits, underscores "
                "or hyphens."
            )
        try:
            check_schema(self.schema)
            for field_schema in self._field_schemas.values():
                if "requiredWhen" in field_schema:
                    check_condition(field_schema["requiredWhen"])
        except ValueError as error:
            raise UsageError(f"The form {self.name!r} has an unusable schema: {error}.") from None

    def ask(
        self,
        context: ToolContext,
        *,
        values: JsonObject | None = None,
        timeout: float | None = None,
    ) -> JsonObject | Wait:
        """Ask the user to fill in the form, from a tool. The tool runs again after each answer.

        Args:
            context: The calling tool's context.
            values: The form's initial values.
            timeout: Seconds until the form expires. By default it does not.

        Returns:
            The validated values once the user has completed the form. Until then, a `Wait` that
            the tool must return, which shows the form.

        Raises:
            ToolError: The form expired, or the user declined it.
        """
        answer = context.answer
        if answer is None:
            return self._create_wait(values or {}, timeout)
        if answer.expired:
            raise ToolError("The form expired before the user filled it in.")
        if not answer.approve:
            raise ToolError(answer.reason or "The user declined to fill in the form.")
        try:
            return self.validate_values(answer.value)
        except ToolError as error:
            entered_values = answer.value if isinstance(answer.value, dict) else {}
            return self._create_wait(entered_values, timeout, error=str(error))

    def validate_values(self, values: object) -> JsonObject:
        """Return the non-empty items of `values` that are fields of this form.

        Raises:
            ToolError: A value is invalid, or a required field is missing.
        """
        if not isinstance(values, dict):
            raise ToolError("A form's values are a JSON object.")
        field_names = self._field_schemas.keys()
        filled = {name: values[name] for name in field_names if values.get(name) not in (None, "")}
        required = [name for name in field_names if self._is_required(name, filled)]
        return validate_arguments({**self.schema, "required": required}, filled)

    def to_definition(self) -> FormDefinition:
        """Return the part of the form that a browser may read, which omits the destination."""
        return FormDefinition(
            name=self.name,
            description=render_text(self.description),
            schema=self.schema,
            submits=self.submit is not None,
        )

    @property
    def _field_schemas(self) -> dict[str, JsonObject]:
        return dict(self.schema.get("properties", {}))

    def _is_required(self, field_name: str, values: JsonObject) -> bool:
        field_schema = self.schema["properties"][field_name]
        if "requiredWhen" in field_schema:
            return evaluate_condition(field_schema["requiredWhen"], values)
        return field_name in self.schema.get("required", ())

    def _create_wait(
        self, values: JsonObject, timeout: float | None, error: str | None = None
    ) -> Wait:
        request = FormRequest(
            name=self.name,
            description=render_text(self.description),
            schema=self.schema,
            values=values,
            error=error,
        )
        return Wait("form", request, timeout, rerun=True)
