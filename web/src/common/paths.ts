/** Return the gateway path of the conversation `id`. */
export function getConversationPath(id: string): string {
  return `/conversations/${encodeURIComponent(id)}`;
}
