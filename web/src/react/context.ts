/** The hooks that all others build on: the provider's client, and the latest render's values. */

import { createContext, useContext, useEffect, useLayoutEffect, useRef } from "react";
import type { Client } from "../client/client.js";
import { ViewfinderError } from "../common/errors.js";

export const ClientContext = createContext<Client | null>(null);

/** Return the provider's client, or null outside a provider. */
export function useOptionalClient(): Client | null {
  return useContext(ClientContext);
}

/**
 * Return `override`, or else the provider's client.
 *
 * @throws ViewfinderError with the code `no_provider`, if there is neither.
 */
export function useClient(override?: Client): Client {
  const providedClient = useOptionalClient();
  const client = override ?? providedClient;
  if (client) return client;
  throw new ViewfinderError(
    "no_provider",
    "There is no client. Wrap the component in <ViewfinderProvider>, or pass `client`.",
  );
}

/** `useLayoutEffect`, except on a server, where React 18 warns about it. */
export const useIsomorphicLayoutEffect = globalThis.document ? useLayoutEffect : useEffect;

/** Return a ref that holds the `value` of the latest committed render. */
export function useLatestRef<T>(value: T): { current: T } {
  const ref = useRef(value);
  useIsomorphicLayoutEffect(() => {
    ref.current = value;
  });
  return ref;
}
