"""The endpoints for form definitions, and for each conversation's form state."""

from collections.abc import Sequence

from viewfinder import UsageError
from viewfinder.gateway.context import RequestContext
from viewfinder.gateway.endpoints import Endpoint
from viewfinder.gateway.errors import NotFoundError
from viewfinder.kit.page import Form, FormState, protocol


def create_form_endpoints(forms: Sequence[Form]) -> list[Endpoint]:
    """Return the form endpoints. Raise `UsageError` if two of `forms` have the same name."""
    forms_by_name: dict[str, Form] = {}
    for form in forms:
        if form.name in forms_by_name:
            raise UsageError(f"Two forms have the same name, {form.name!r}. Rename one of them.")
        forms_by_name[form.name] = form

    def get_requested_form(context: RequestContext) -> Form:
        form = forms_by_name.get(context.get_path_param("name"))
        if form is None:
            raise NotFoundError("form. Pass it to Gateway(forms=[...])")
        return form

    async def get_definition(context: RequestContext) -> protocol.FormDefinition:
        """Get the definition of a server-side form, without its destination."""
        return get_requested_form(context).to_definition()

    async def get_record(context: RequestContext) -> protocol.FormRecord:
        """Get a form's status and latest values in this conversation."""
        state = await _load_form_state(context)
        return await state.get_record()

    async def apply_step(context: RequestContext, body: protocol.FormStep) -> protocol.FormReply:
        """Apply one step of a form's submission."""
        state = await _load_form_state(context)
        if body.step == "submit":
            return await state.submit_values(get_requested_form(context), body.values)
        return await state.apply_step(body.step, body.values)

    state_path = "/conversations/{id}/forms/{name}"
    return [
        Endpoint("GET", "/forms/{name}", get_definition, operation_id="form_definition"),
        Endpoint("GET", state_path, get_record, operation_id="form_record"),
        Endpoint("POST", state_path, apply_step, operation_id="form_step"),
    ]


async def _load_form_state(context: RequestContext) -> FormState:
    """Load the state of the requested form, which may be one that only the browser defines."""
    conversation = await context.load_conversation()
    name = context.get_path_param("name")
    if not protocol.FORM_NAME_PATTERN.fullmatch(name):
        raise NotFoundError("form")
    return await FormState.from_conversation(conversation, name)
