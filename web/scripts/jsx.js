export { createElement as jsxElement, Fragment as jsxFragment } from "react";
