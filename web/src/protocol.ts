// Generated from the Python protocol by scripts/protocol.py. Do not edit.

export interface NewConversation {
  agent?: string | null;
}

export interface Rename {
  title: string;
}

/** A user message. A repeated `id` is logged once. During a run, the message is queued for its own run, or with `steer` joins the current one. `files` are the ids of uploads. */
export interface SendMessage {
  text?: string;
  id?: string | null;
  steer?: boolean;
  files?: Array<string>;
  page?: unknown;
}

/** An approval needs `approve`. Any other wait takes a `value`, or `approve: false`. */
export interface AnswerWait {
  id: string;
  approve?: boolean | null;
  value?: unknown;
  reason?: string | null;
  arguments?: Record<string, unknown> | null;
  remember?: boolean;
}

/** With `message`, only that message's run is aborted, or it is withdrawn if queued. */
export interface Abort {
  message?: string | null;
}

/** A rating of the assistant message with the id `message`, or else of the last one. */
export interface GiveFeedback {
  rating: "negative" | "positive";
  message?: string | null;
  reasons?: Array<"inaccurate" | "incomplete" | "information_not_found" | "technical_issue">;
  comment?: string;
}

export interface Publish {
  data?: unknown;
}

export interface RunCommand {
  arguments?: Record<string, unknown>;
}

/** A file, at `/conversations/{conversation}/files/{id}`. Show it inline only if `is_image`, which means that its bytes are a PNG, JPEG, GIF or WebP. */
export interface Attachment {
  id: string;
  name: string;
  media_type: string;
  size: number;
  is_image: boolean;
}

export interface Source {
  title: string;
  url: string | null;
  id: string | null;
}

/** One tool call. `arguments` and `result` are null unless the gateway shares this tool. `shared` is the value that the tool passed to `context.share`. */
export interface ToolActivity {
  id: string;
  name: string;
  status: "queued" | "running" | "waiting" | "denied" | "error" | "ok" | "pending" | "skipped" | "unknown";
  arguments: Record<string, unknown> | null;
  result: string | null;
  shared: unknown;
}

/** One input, or one reply of the model. A run with tools has consecutive replies: show them as one turn, with all their `sources`. `state` is `aborted` for the text of an aborted run. */
export interface ChatMessage {
  id: string;
  role: "assistant" | "user";
  text: string;
  created_at: number;
  state: "aborted" | "done" | "queued" | "steering";
  reasoning: string;
  attachments: Array<Attachment>;
  tools: Array<ToolActivity>;
  sources: Array<Source>;
  rating: "negative" | "positive" | null;
}

/** An approval, a question, a form or a call to a browser. `call` is the `ToolActivity` that waits. `arguments` and `data` are null unless this user `can_answer`. A `detached` wait does not block the conversation, and its owner may withdraw it by answering `approve: false`. */
export interface OpenWait {
  id: string;
  conversation: string;
  call: string;
  name: string;
  kind: string;
  arguments: Record<string, unknown> | null;
  data: unknown;
  role: string | null;
  deadline: number | null;
  claimed_by: string | null;
  can_answer: boolean;
  owner: string | null;
  opened_at: number;
  detached: boolean;
}

/** A section whose audience includes the user. */
export interface ShownSection {
  title: string | null;
  text: string;
}

export interface TokenUsage {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
  reasoning_tokens: number;
}

/** The token count of the last model call, and the size of the model's context window. */
export interface ContextUse {
  tokens: number;
  window: number | null;
}

/** The category of a run's failure, with a fixed message. The server logs the details. */
export interface RunFailure {
  code: "context_full" | "internal" | "model_busy" | "model_unavailable";
  message: string;
}

export interface ConversationSummary {
  id: string;
  agent: string;
  title: string;
  status: "idle" | "running" | "waiting";
  created_at: number;
  updated_at: number;
}

/** A conversation's state at `cursor`. The events after `replay_from` include all of its latest run, or of the run that takes the message named in the query. */
export interface ConversationStatus {
  id: string;
  agent: string;
  title: string;
  status: "idle" | "running" | "waiting";
  created_at: number;
  updated_at: number;
  cursor: number;
  pending: Array<OpenWait>;
  replay_from: number;
}

/** A conversation up to `cursor`. Read its events after that to stay current. `queued` holds the messages that no run has taken yet. `error` is set if the last run failed. */
export interface ConversationView {
  id: string;
  agent: string;
  title: string;
  status: "idle" | "running" | "waiting";
  created_at: number;
  updated_at: number;
  cursor: number;
  messages: Array<ChatMessage>;
  queued: Array<ChatMessage>;
  pending: Array<OpenWait>;
  suggestions: Array<string>;
  sections: Record<string, ShownSection>;
  context: ContextUse;
  error: RunFailure | null;
}

/** Most recently updated first. Pass `next` as `?before=` for the next page. */
export interface ConversationPage {
  conversations: Array<ConversationSummary>;
  next: string | null;
}

/** Oldest first. Pass `next` as `?after=` for the next page. */
export interface WaitList {
  pending: Array<OpenWait>;
  next: string | null;
}

export interface AgentSummary {
  name: string;
  description: string;
}

export interface AgentList {
  agents: Array<AgentSummary>;
  default: string;
}

/** A tool whose audience is the user. `parameters` is a JSON Schema. */
export interface Command {
  name: string;
  description: string;
  parameters: Record<string, unknown>;
}

export interface CommandList {
  commands: Array<Command>;
}

export interface CommandResult {
  result: unknown;
}

/** The id of the logged or rated message. */
export interface Accepted {
  id: string;
}

/** The id of the answered wait. `call_error` says why an approved call cannot run. It is null if the call has started, or has not been tried within two seconds. */
export interface Answered {
  id: string;
  call_error: string | null;
}

/** A user is identified by `tenant` and `id` together. */
export interface CurrentUser {
  id: string;
  tenant: string | null;
}

/** `aborted` is false if there was no run to abort. */
export interface Aborted {
  aborted: boolean;
}

export interface Ok {
  ok: boolean;
}

export interface ErrorDetail {
  code: "bad_request" | "forbidden" | "internal" | "method_not_allowed" | "not_found" | "rate_limited" | "too_large" | "unauthenticated" | "unavailable" | "unsupported_file" | "user_changed" | "wait_closed";
  message: string;
}

/** The body of every response whose status is 400 or above. */
export interface ErrorBody {
  error: ErrorDetail;
}

/** Add `message` to `queued` and clear the suggestions. `starts` sets the status `running`. */
export interface InputQueued {
  type: "input_queued";
  seq: number;
  message: ChatMessage;
  starts: boolean;
}

/** Move `ids` from `queued` to the end of `messages`, as `done`. Ignore unknown ids. */
export interface InputTaken {
  type: "input_taken";
  seq: number;
  ids: Array<string>;
}

/** Remove the message `id` from `queued`. */
export interface InputWithdrawn {
  type: "input_withdrawn";
  seq: number;
  id: string;
}

/** Append `messages`, which the application imported. */
export interface MessagesAdded {
  type: "messages_added";
  seq: number;
  messages: Array<ChatMessage>;
}

/** Set the status to `running`, and clear the error. */
export interface RunStarted {
  type: "run_started";
  seq: number;
}

/** Append `message`, which replaces the streamed text and reasoning. */
export interface Replied {
  type: "replied";
  seq: number;
  message: ChatMessage;
  usage: TokenUsage;
  context: ContextUse;
}

/** Set the status of `call` to `running`. */
export interface ToolStarted {
  type: "tool_started";
  seq: number;
  call: string;
  name: string;
  arguments: Record<string, unknown> | null;
}

/** Set the status of `call` to `outcome`, remove its waits, and add `sources` to its message. The outcome `pending` is provisional, and marks the waits `detached` instead. */
export interface ToolFinished {
  type: "tool_finished";
  seq: number;
  call: string;
  name: string;
  outcome: "denied" | "error" | "ok" | "pending" | "skipped" | "unknown";
  result: string | null;
  shared: unknown;
  sources: Array<Source>;
}

/** Add `wait` to `pending`, and set the status of its call to `waiting`. */
export interface WaitOpened {
  type: "wait_opened";
  seq: number;
  wait: OpenWait;
}

/** Set the wait's `claimed_by` and `deadline`. */
export interface WaitClaimed {
  type: "wait_claimed";
  seq: number;
  id: string;
  by: string;
  deadline: number | null;
}

/** Remove the wait `id`. If it was detached or the status was `waiting`, set `running`. */
export interface WaitAnswered {
  type: "wait_answered";
  seq: number;
  id: string;
  approve: boolean;
  expired: boolean;
}

/** Set the status to `waiting`, and set the error. A run with an error must be resumed. */
export interface RunPaused {
  type: "run_paused";
  seq: number;
  error: RunFailure | null;
}

/** Discard the streamed text, and append `partial` if there is one. Set the status to `idle`, unless `more` is true: then queued input starts another run immediately. */
export interface RunFinished {
  type: "run_finished";
  seq: number;
  status: "aborted" | "done" | "failed" | "stopped";
  reason: string;
  error: RunFailure | null;
  partial: ChatMessage | null;
  more: boolean;
}

export interface Renamed {
  type: "renamed";
  seq: number;
  title: string;
}

/** Merge `changes` into `sections`. A null value removes its section. */
export interface SectionsShown {
  type: "sections_shown";
  seq: number;
  changes: Record<string, ShownSection | null>;
}

/** Add `sources` to the last assistant message. */
export interface Cited {
  type: "cited";
  seq: number;
  sources: Array<Source>;
}

/** Replace the suggested replies. */
export interface Suggested {
  type: "suggested";
  seq: number;
  suggestions: Array<string>;
}

/** Set the rating of the message with the id `message`. */
export interface Rated {
  type: "rated";
  seq: number;
  message: string;
  rating: "negative" | "positive";
}

/** The first event of every stream. Discard the streamed text, which is sent again. */
export interface Connected {
  type: "connected";
}

export interface TextDelta {
  type: "text_delta";
  text: string;
}

export interface ReasoningDelta {
  type: "reasoning_delta";
  text: string;
}

/** Discard the streamed text and reasoning: the reply starts again. */
export interface TextReset {
  type: "text_reset";
}

/** A model call failed, and is retried in `delay` seconds. */
export interface Retrying {
  type: "retrying";
  attempt: number;
  delay: number;
}

export interface ToolProgress {
  type: "tool_progress";
  call: string;
  name: string;
  text: string;
  data: unknown;
}

/** The sub-agent of `call` started the tool `name`. */
export interface ChildStep {
  type: "child_step";
  call: string;
  agent: string;
  name: string;
}

export interface ChannelMessage {
  type: "channel_message";
  channel: string;
  data: unknown;
}

/** One request. `token` replaces the Authorization header, which a browser cannot set. The method `CANCEL` ends the stream that was opened with this `id`. */
export interface SocketRequest {
  id: number;
  method: string;
  path?: string;
  body?: unknown;
  token?: string | null;
}

/** The last frame for a request. For a stream, it is sent at the end, with a null `body`. */
export interface SocketResponse {
  id: number;
  status: number;
  body: unknown;
}

/** Events of the stream that was opened with this `id`. */
export interface SocketEvents {
  id: number;
  events: Array<InputQueued | InputTaken | InputWithdrawn | MessagesAdded | RunStarted | Replied | ToolStarted | ToolFinished | WaitOpened | WaitClaimed | WaitAnswered | RunPaused | RunFinished | Renamed | SectionsShown | Cited | Suggested | Rated | Connected | TextDelta | ReasoningDelta | TextReset | Retrying | ToolProgress | ChildStep | ChannelMessage>;
}

export type ClientEvent =
  | InputQueued
  | InputTaken
  | InputWithdrawn
  | MessagesAdded
  | RunStarted
  | Replied
  | ToolStarted
  | ToolFinished
  | WaitOpened
  | WaitClaimed
  | WaitAnswered
  | RunPaused
  | RunFinished
  | Renamed
  | SectionsShown
  | Cited
  | Suggested
  | Rated
  | Connected
  | TextDelta
  | ReasoningDelta
  | TextReset
  | Retrying
  | ToolProgress
  | ChildStep
  | ChannelMessage;

/** An action that a tab can run. */
export interface PageAction {
  name: string;
  description?: string;
  parameters?: Record<string, unknown>;
  requires_approval?: boolean;
  lenient?: boolean;
  timeout?: number | null;
}

/** A context entry that a tab provides to the model. */
export interface PageContext {
  name: string;
  description?: string;
  data?: unknown;
  stable?: boolean;
}

/** A snapshot of a tab's actions and context entries. */
export interface Manifest {
  tab: string;
  place?: string;
  actions?: Array<PageAction>;
  context?: Array<PageContext>;
  problem?: string | null;
}

/** A call for one tab. In a conversation it is the `data` of a wait of the kind `page`. */
export interface PageCall {
  tab: string;
  action: string;
  arguments: Record<string, unknown>;
  timeout: number;
  place?: string | null;
  approved?: boolean;
}

/** The outcome of a call. If `status` is `unknown`, the action may have taken effect. */
export interface PageOutcome {
  status: "error" | "rejected" | "success" | "unknown";
  result?: unknown;
  message?: string | null;
}

/** A request for the exclusive right to run a call. */
export interface PageClaim {
  call: string;
  tab: string;
  by: string;
}

/** The response to a `PageClaim`. */
export interface PageGrant {
  granted: boolean;
}

/** The outcome of a claimed call, and the tab's manifest after the call. */
export interface PageReport {
  call: string;
  tab: string;
  by: string;
  outcome: PageOutcome;
  page?: unknown;
}

/** A request that replaces a connected tab's manifest. */
export interface TabManifest {
  page: unknown;
}

/** An event of a tab's own stream: its open calls from `dispatch`, by id. */
export interface TabCalls {
  calls: Record<string, PageCall>;
}

/** The status and values that a conversation stores for a form. */
export interface FormRecord {
  status: "open" | "submitted" | "submitting";
  values: Record<string, unknown>;
}

/** The part of a server-side form that a browser may read. */
export interface FormDefinition {
  name: string;
  description: string;
  schema: Record<string, unknown>;
  submits?: boolean;
}

/** The `data` of a wait of the kind `form`. */
export interface FormRequest {
  name: string;
  description: string;
  schema: Record<string, unknown>;
  values?: Record<string, unknown>;
  error?: string | null;
}

/** One step of a submission. A browser that submits the form itself sends `begin`, then `done` or `reopen`. With `submit`, the server performs the whole submission. */
export interface FormStep {
  step: "begin" | "done" | "reopen" | "submit";
  values?: Record<string, unknown>;
}

/** The response to a `FormStep`. */
export interface FormReply {
  granted: boolean;
  status: "open" | "submitted" | "submitting";
  result?: unknown;
  error?: string | null;
}
