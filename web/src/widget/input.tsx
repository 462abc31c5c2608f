import {
  type ClipboardEvent,
  type KeyboardEvent,
  useRef,
  useState,
  useSyncExternalStore,
} from "react";
import { readStorage, writeStorage } from "../common/storage.js";
import { useIsomorphicLayoutEffect, useOptionalClient } from "../react/context.js";
import { Icon, IconButton } from "./icon.js";
import { getNativeEvent } from "./keyboard.js";
import { useLabels } from "./settings.js";

export interface ChatInputProps {
  /** If this throws or rejects, the text and files are restored to the input. */
  onSend: (text: string, files: File[]) => unknown;
  /** Shows a Stop button. Pass it only while a run can be stopped. */
  onStop?: () => void;
  /** Prevents sending, but not typing. */
  disabled?: boolean;
  placeholder?: string;
  allowFiles?: boolean;
  /** The `sessionStorage` key that keeps unsent text across reloads. Use one for each user. */
  draftKey?: string;
}

export const INPUT_SELECTOR = ".vf-input textarea";

/** The `keyCode` of a key that an input method editor has handled. */
const IME_KEY_CODE = 229;

function joinParagraphs(...texts: string[]): string {
  return texts.filter(Boolean).join("\n\n");
}

/** Store `draft` under `draftKey`. If a new key already has a draft, pass it to `onRestore`. */
function useStoredDraft(
  draftKey: string | undefined,
  draft: string,
  onRestore: (storedDraft: string) => void,
): void {
  const restoredKey = useRef("");
  useIsomorphicLayoutEffect(() => {
    if (!draftKey) return;
    const isNewKey = restoredKey.current !== draftKey;
    restoredKey.current = draftKey;
    const storedDraft = isNewKey && readStorage<string>("sessionStorage", draftKey);
    if (storedDraft) onRestore(storedDraft);
    else writeStorage("sessionStorage", draftKey, draft);
  }, [draftKey, draft]);
}

const subscribeToNothing = () => () => {};

/** The message input. Enter sends, and Shift+Enter adds a line. A session reset clears it. */
export function ChatInput(props: ChatInputProps) {
  const client = useOptionalClient();
  const getSessionVersion = () => client?._sessionVersion;
  const sessionVersion = useSyncExternalStore(
    client?.subscribe ?? subscribeToNothing,
    getSessionVersion,
    getSessionVersion,
  );
  return <DraftInput key={sessionVersion} {...props} />;
}

function DraftInput({ onSend, onStop, disabled, draftKey, ...props }: ChatInputProps) {
  const labels = useLabels();
  const textareaRef = useRef<HTMLTextAreaElement>(null);
  const fileInputRef = useRef<HTMLInputElement>(null);
  const [text, setText] = useState("");
  const [files, setFiles] = useState<File[]>([]);
  // The messages whose `onSend` is pending. They remain part of the stored draft.
  const [pendingMessages, setPendingMessages] = useState<{ text: string }[]>([]);
  const canSend = !disabled && (!!text.trim() || files.length > 0);

  /** Restored text goes before anything that the user has typed in the meantime. */
  function restoreText(restoredText: string) {
    setText((currentText) => joinParagraphs(restoredText, currentText));
  }

  const draft = joinParagraphs(...pendingMessages.map((message) => message.text), text);
  useStoredDraft(draftKey, draft, restoreText);

  // Fit the textarea's height to its content.
  useIsomorphicLayoutEffect(() => {
    const textarea = textareaRef.current;
    if (!textarea) return;
    textarea.style.height = "";
    if (text) textarea.style.height = `${textarea.scrollHeight}px`;
  });

  async function sendMessage() {
    if (!canSend) return;
    const message = { text };
    setText("");
    setFiles([]);
    setPendingMessages((messages) => [...messages, message]);
    textareaRef.current?.focus();
    try {
      await onSend(text.trim(), files);
    } catch {
      restoreText(text);
      setFiles((currentFiles) => [...files, ...currentFiles]);
    }
    setPendingMessages((messages) => messages.filter((other) => other !== message));
  }

  function attachFiles(event: { preventDefault(): void }, newFiles: FileList | null) {
    if (!props.allowFiles || !newFiles?.length) return;
    event.preventDefault();
    setFiles([...files, ...newFiles]);
  }

  function handleKeyDown(event: KeyboardEvent) {
    const { key, shiftKey, isComposing, keyCode } = getNativeEvent(event);
    // In Safari, `isComposing` is already false for the Enter that confirms a composition.
    if (key !== "Enter" || shiftKey || isComposing || keyCode === IME_KEY_CODE) return;
    event.preventDefault();
    void sendMessage();
  }

  function handlePaste(event: ClipboardEvent) {
    // Office programs copy an image of the text together with the text.
    const { types, files: pastedFiles } = event.clipboardData;
    if (!types.includes("text/plain")) attachFiles(event, pastedFiles);
  }

  return (
    <div className="vf-input">
      {files.length > 0 && (
        <div className="vf-row">
          {files.map((file, index) => (
            <button
              // biome-ignore lint/suspicious/noArrayIndexKey: two files may have the same name.
              key={index}
              type="button"
              className="vf-chip"
              aria-label={`${labels.remove} ${file.name}`}
              onClick={() => setFiles(files.filter((other) => other !== file))}
            >
              {file.name}
              <Icon name="close" />
            </button>
          ))}
        </div>
      )}
      {props.allowFiles && (
        <>
          <IconButton
            icon="paperclip"
            label={labels.attach}
            onClick={() => fileInputRef.current?.click()}
          />
          <input
            ref={fileInputRef}
            type="file"
            multiple
            hidden
            onChange={(event) => {
              attachFiles(event, event.currentTarget.files);
              event.currentTarget.value = "";
            }}
          />
        </>
      )}
      <textarea
        ref={textareaRef}
        rows={1}
        dir="auto"
        enterKeyHint="send"
        aria-label={labels.message}
        placeholder={props.placeholder ?? labels.placeholder}
        value={text}
        onChange={(event) => setText(event.currentTarget.value)}
        onKeyDown={handleKeyDown}
        onDrop={(event) => attachFiles(event, event.dataTransfer.files)}
        onPaste={handlePaste}
      />
      {onStop && (
        <IconButton
          icon="stop"
          className="vf-round vf-stop"
          label={labels.stop}
          onClick={() => {
            onStop();
            textareaRef.current?.focus();
          }}
        />
      )}
      {(canSend || !onStop) && (
        <IconButton
          icon="send"
          className="vf-round vf-primary"
          label={labels.send}
          disabled={!canSend}
          onClick={sendMessage}
        />
      )}
    </div>
  );
}
