/** The framework-free core. */

export { type Activity, getActivities, type ToolLabels } from "./client/activity.js";
export { anonymousId } from "./client/anonymous.js";
export { type Answer, Client, type ClientOptions, type SendOptions } from "./client/client.js";
export type { ClientEvents } from "./client/events.js";
export { type ChatState, type Connection, isWorking } from "./client/state.js";
export * from "./common/errors.js";
export { createStore, type Store } from "./common/store.js";
export * from "./page/index.js";
export type * from "./protocol.js";
