/** `<viewfinder-chat>`: the widget for pages without React. */

import { render } from "preact";
import { Client, type ClientOptions } from "./client/client.js";
import { ChatWidget, type ChatWidgetProps } from "./widget/chat.js";
import { FloatingChat } from "./widget/floating.js";

const currentScript = document.currentScript as HTMLScriptElement | null;
/** The gateway serves this script from its own root. */
const DEFAULT_GATEWAY_URL = currentScript?.src ? new URL(".", currentScript.src).href : "";

/** Each table maps an attribute to the client option or widget prop that it sets. */
const STRING_ATTRIBUTES = {
  token: "token",
  agent: "agent",
  user: "user",
  heading: "title",
  welcome: "welcomeMessage",
  placeholder: "placeholder",
  logo: "logoUrl",
  theme: "theme",
  conversation: "conversationId",
};
const BOOLEAN_ATTRIBUTES = { files: "allowFiles", feedback: "feedback", history: "history" };

const HOST_CSS = `:host{display:block}:host([hidden]){display:none}
:host([fill]){--vf-height:100dvh;--vf-frame:0;--vf-frame-radius:0}`;

type ElementSettings = ChatWidgetProps & Partial<ClientOptions>;

function parseAttribute(name: string, value: string | null): ElementSettings {
  if (name === "url") return { url: value || DEFAULT_GATEWAY_URL };
  if (name === "suggestions") return { suggestions: value?.split("|") };
  const key = { ...STRING_ATTRIBUTES, ...BOOLEAN_ATTRIBUTES }[name] ?? name;
  return { [key]: name in BOOLEAN_ATTRIBUTES ? value !== null : value || undefined };
}

/** The page's listeners see this element as the target, and would treat typing as shortcuts. */
function stopTypingPropagation(event: Event): void {
  const { ctrlKey, metaKey } = event as KeyboardEvent;
  if (!ctrlKey && !metaKey) event.stopPropagation();
}

export class ChatElement extends HTMLElement {
  static observedAttributes = [
    ...Object.keys({ ...STRING_ATTRIBUTES, ...BOOLEAN_ATTRIBUTES }),
    "url",
    "suggestions",
    "floating",
  ];

  readonly client = new Client({ url: DEFAULT_GATEWAY_URL });
  readonly page = this.client.page;
  #root = this.attachShadow({ mode: "open" });
  #props: ChatWidgetProps = {};

  constructor() {
    super();
    const styleSheet = new CSSStyleSheet();
    styleSheet.replaceSync(HOST_CSS);
    this.#root.adoptedStyleSheets = [styleSheet];
    for (const type of ["keydown", "keypress", "keyup"]) {
      this.#root.addEventListener(type, stopTypingPropagation);
    }
  }

  /** Set any prop of `ChatWidget` or option of `Client`, such as `labels` or a `token` function. */
  configure(settings: ElementSettings): void {
    this.client.configure(settings);
    this.#props = { ...this.#props, ...settings };
    this.#scheduleRender();
  }

  attributeChangedCallback(name: string, _oldValue: string | null, value: string | null): void {
    this.configure(parseAttribute(name, value));
  }

  connectedCallback(): void {
    this.#scheduleRender();
  }

  disconnectedCallback(): void {
    this.#scheduleRender();
  }

  /** Render in a microtask, so that attributes that are set together take effect together. */
  #scheduleRender(): void {
    queueMicrotask(() => {
      const Widget = this.hasAttribute("floating") ? FloatingChat : ChatWidget;
      const widget = this.isConnected && <Widget {...this.#props} client={this.client} />;
      // The element is typed as React's, but the standalone bundle builds it with Preact.
      render(widget as never, this.#root);
    });
  }
}
