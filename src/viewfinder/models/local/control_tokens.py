"""Escaping of a model's control tokens in prompt text.

llama.cpp renders the chat template and then parses special tokens in the whole prompt, with no
option to disable this. Unescaped, a user message or a file could end a turn or open a system turn.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from viewfinder.models.chat import OpenAIChat
from viewfinder.models.chat.reply import ChatReader
from viewfinder.models.encoding import RequestBody, encode_json
from viewfinder.models.local.gguf_metadata import read_metadata
from viewfinder.models.media import SupportedMedia
from viewfinder.records.calls import Request, Settings
from viewfinder.records.model import Emit

type TokenEscapes = Mapping[bytes, bytes]
"""Maps each control token to its escaped form. Both are encoded as inside a JSON string."""

_WORD_JOINER = "\u2060"  # Invisible, and rare in real text.
_ENCODED_WORD_JOINER = _WORD_JOINER.encode()
_TEMPLATE_KEYS = (b"tokenizer.chat_template", b"tokenizer.chat_template.tool_use")
# Values of `tokenizer.ggml.token_type`.
_UNKNOWN_TOKEN = 2
_CONTROL_TOKEN = 3
_USER_DEFINED_TOKEN = 4


class EscapingChatModel(OpenAIChat):
    """A text-only model that applies `token_escapes` to requests, and unescapes replies."""

    _supported_media = SupportedMedia(inline_types=(), url_types=())

    def __init__(
        self,
        model: str,
        *,
        base_url: str,
        api_key: str,
        token_escapes: TokenEscapes,
        **settings: Unpack[Settings],
    ) -> None:
        super().__init__(model, base_url=base_url, api_key=api_key, **settings)
        self._token_escapes = token_escapes

    def _build_body(self, request: Request, settings: Settings) -> RequestBody:
        body = super()._build_body(request, settings)
        escaped_arrays = {
            name: [self._escape_tokens(b"".join(fragments))]
            for name, fragments in body.encoded_arrays.items()
            if fragments
        }
        return RequestBody(body.fields, escaped_arrays)

    def _escape_tokens(self, encoded: bytes) -> bytes:
        for token, escaped_token in self._token_escapes.items():
            encoded = encoded.replace(token, escaped_token)
        return encoded

    def _create_reader(self, request: Request, emit: Emit) -> ChatReader:
        return _UnescapingReader(emit)


class _UnescapingReader(ChatReader):
    def _parse_event(self, payload: bytes) -> None:
        super()._parse_event(payload.replace(_ENCODED_WORD_JOINER, b""))


def build_token_escapes(model_path: Path) -> TokenEscapes:
    """Return the escapes for the GGUF file at `model_path`. Each inserts U+2060 into its token."""
    return {
        _encode_string_content(token): _encode_string_content(token[0] + _WORD_JOINER + token[1:])
        for token in _list_control_tokens(model_path)
        # A plain word or number could also match the JSON syntax around the text.
        if len(token.strip()) > 1 and not token.isalnum()
    }


def _list_control_tokens(model_path: Path) -> list[str]:
    metadata = read_metadata(model_path)
    templates = b"".join(value for key, value in metadata.items() if key in _TEMPLATE_KEYS)
    tokens = metadata.get(b"tokenizer.ggml.tokens", ())
    token_types = metadata.get(b"tokenizer.ggml.token_type", ())
    return [
        token.decode(errors="replace")
        for token, token_type in zip(tokens, token_types, strict=False)
        if token_type in (_UNKNOWN_TOKEN, _CONTROL_TOKEN)
        # A user-defined token may be a delimiter, such as <tool_response>, or just frequent text.
        or (token_type == _USER_DEFINED_TOKEN and token in templates)
    ]


def _encode_string_content(text: str) -> bytes:
    """Return `text` as a JSON string without its quotes."""
    return encode_json(text)[1:-1]
