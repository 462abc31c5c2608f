/** The script that the gateway serves. It defines `<viewfinder-chat>` and `window.Viewfinder`. */

import { Client } from "./client/client.js";
import { ChatElement } from "./element.js";

if (!customElements.get("viewfinder-chat")) {
  Object.assign(window, { Viewfinder: { Client } });
  customElements.define("viewfinder-chat", ChatElement);
}
