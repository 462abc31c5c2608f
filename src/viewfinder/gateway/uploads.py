"""The files of a conversation: uploads, which are stored as records, and message attachments."""

import copy
from collections.abc import Sequence

from viewfinder import Conversation, Media
from viewfinder.gateway.errors import BadRequestError, TooLargeError
from viewfinder.gateway.files import to_attachment

_UPLOAD_RECORD = "upload"


async def store_upload(chat: Conversation, file: Media, max_total_bytes: int) -> None:
    """Record `file` as an upload of `chat`. The caller must hold the conversation's lock.

    Raises:
        TooLargeError: The conversation's distinct uploads would exceed `max_total_bytes`.
    """
    uploads = await _load_uploads(chat)
    file_id = to_attachment(file).id
    if duplicate := uploads.get(file_id):
        file = copy.replace(file, blob=duplicate.blob)  # Keeps one copy of the content in memory.
    uploads[file_id] = file
    if sum(to_attachment(upload).size for upload in uploads.values()) > max_total_bytes:
        raise TooLargeError(f"A conversation holds {max_total_bytes:,} bytes of files at most.")
    await chat.record(_UPLOAD_RECORD, files=[file])


async def resolve_uploads(chat: Conversation, file_ids: Sequence[str]) -> list[Media]:
    """Return the uploads with `file_ids`, in order and without duplicates.

    Raises:
        BadRequestError: An id is not that of an upload to `chat`.
    """
    if not file_ids:
        return []
    uploads = await _load_uploads(chat)
    if not all(file_id in uploads for file_id in file_ids):
        raise BadRequestError("A file is unknown. Upload it to this conversation first.")
    return [uploads[file_id] for file_id in dict.fromkeys(file_ids)]


async def find_file(chat: Conversation, file_id: str) -> Media | None:
    """Return the upload, or the attachment of a user or assistant message, with `file_id`."""
    uploads = await _load_uploads(chat)
    if file_id in uploads:
        return uploads[file_id]
    # The queue is read first, so a message that leaves it between the two reads is still found.
    queued_inputs = (await chat.snapshot()).queued
    messages = list(await chat.messages())
    for queued_input in queued_inputs:
        messages += queued_input.messages
    for message in messages:
        if message.role in ("user", "assistant"):
            for file in message.media:
                if file.blob and file.blob.hash == file_id:
                    return file
    return None


async def _load_uploads(chat: Conversation) -> dict[str, Media]:
    """Return the uploads of `chat` by file id, which is the hash of the content."""
    records = await chat.records(_UPLOAD_RECORD)
    return {file.blob.hash: file for record in records for file in record.files if file.blob}
