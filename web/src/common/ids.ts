/** Return 128 random bits as text. `crypto.randomUUID` is missing on plain HTTP origins. */
export function createRandomId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
