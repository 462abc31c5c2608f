import { type ReactNode, useEffect, useState } from "react";
import { Client, type ClientOptions } from "../client/client.js";
import type { AnyAction } from "../page/registry.js";
import { ClientContext } from "./context.js";
import { useActions } from "./page.js";

export type ProviderProps = {
  /** Actions for the whole app, such as the predefined helpers. */
  actions?: AnyAction[];
  children?: ReactNode;
} & (ClientOptions | { client: Client });

/** Return `options.client`, or else one client that is configured with each render's `options`. */
export function useViewfinder(options: ClientOptions | { client: Client }): Client {
  const [client] = useState(() => ("client" in options ? options.client : new Client(options)));
  useEffect(() => {
    if ("client" in options) return;
    // `configure` merges, so an option that is no longer passed must be unset explicitly.
    const unsetOptions = Object.keys(client.options).map((name) => [name, undefined]);
    client.configure({ ...Object.fromEntries(unsetOptions), ...options });
  });
  return "client" in options ? options.client : client;
}

/** Provides one client to the hooks and widgets inside it. */
export function ViewfinderProvider({ actions = [], children, ...options }: ProviderProps) {
  const client = useViewfinder(options);
  // The subscription keeps the stream open, so page calls arrive even while no chat is mounted.
  useEffect(() => client.subscribe(() => {}), [client]);
  return (
    <ClientContext.Provider value={client}>
      <ActionRegistration actions={actions} />
      {children}
    </ClientContext.Provider>
  );
}

/** A separate component, because `useActions` must be called inside the context provider. */
function ActionRegistration({ actions }: { actions: AnyAction[] }) {
  useActions(actions);
  return null;
}
