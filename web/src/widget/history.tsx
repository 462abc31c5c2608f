import { useState } from "react";
import type { ConversationSummary } from "../protocol.js";
import { useConversations } from "../react/conversations.js";
import { CardButtons } from "./card-buttons.js";
import { IconButton } from "./icon.js";
import { getErrorLabel, useLabels } from "./settings.js";

const MAX_TITLE_LENGTH = 200;

/** The user's conversations, to open, rename or delete. `onSelect` is called after one opens. */
export function History({ onSelect }: { onSelect?: () => void }) {
  const labels = useLabels();
  const list = useConversations();
  const emptyLabel = list.isLoading ? labels.loading : labels.noHistory;
  return (
    <nav className="vf-history" aria-label={labels.history}>
      {list.conversations.map((conversation) => (
        <HistoryEntry
          key={conversation.id}
          conversation={conversation}
          list={list}
          onSelect={onSelect}
        />
      ))}
      {(list.error || !list.conversations.length) && (
        <p className="vf-note" role="status">
          {list.error ? getErrorLabel(list.error, labels) : emptyLabel}
        </p>
      )}
      {list.hasMore && (
        <button type="button" className="vf-button" onClick={list.loadMore}>
          {labels.more}
        </button>
      )}
    </nav>
  );
}

interface HistoryEntryProps {
  conversation: ConversationSummary;
  list: ReturnType<typeof useConversations>;
  onSelect?: () => void;
}

function HistoryEntry({ conversation, list, onSelect }: HistoryEntryProps) {
  const { id } = conversation;
  const labels = useLabels();
  const [editMode, setEditMode] = useState<"rename" | "delete">();
  const title = conversation.title || labels.newChat;
  const updatedAt = new Date(conversation.updated_at * 1000);

  async function submitEdit(form: HTMLFormElement) {
    if (editMode === "rename") await list.rename(id, `${new FormData(form).get("title")}`);
    else await list.remove(id);
    setEditMode(undefined);
  }

  if (editMode) {
    return (
      <form
        className="vf-card"
        ref={focusFirstControl}
        onSubmit={(event) => {
          event.preventDefault();
          void submitEdit(event.currentTarget);
        }}
      >
        {editMode === "rename" ? (
          <label className="vf-field">
            {labels.rename}
            <input name="title" defaultValue={title} maxLength={MAX_TITLE_LENGTH} required />
          </label>
        ) : (
          <strong>{title}</strong>
        )}
        <CardButtons
          cancelLabel={labels.cancel}
          confirmLabel={labels[editMode]}
          onCancel={() => setEditMode(undefined)}
        />
      </form>
    );
  }
  return (
    <div className="vf-entry">
      <button
        type="button"
        className="vf-grow"
        aria-current={list.current === conversation}
        onClick={() => {
          list.select(id);
          onSelect?.();
        }}
      >
        <div>{title}</div>
        <time className="vf-note">
          {updatedAt.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}
        </time>
      </button>
      <IconButton
        icon="pen"
        label={`${labels.rename}: ${title}`}
        onClick={() => setEditMode("rename")}
      />
      <IconButton
        icon="trash"
        label={`${labels.delete}: ${title}`}
        onClick={() => setEditMode("delete")}
      />
    </div>
  );
}

function focusFirstControl(form: HTMLFormElement | null): void {
  form?.querySelector<HTMLElement>("input, button")?.focus();
}
