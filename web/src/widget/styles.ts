import css from "./widget.css?inline";

let styleSheet: CSSStyleSheet | undefined;

/** Add the widget's styles to the root of `element`. A strict CSP allows adopted style sheets. */
export function adoptStyles(element: Element | null): void {
  const root = element?.getRootNode() as Document | undefined;
  // Test environments such as jsdom do not implement `adoptedStyleSheets`.
  if (!root?.adoptedStyleSheets) return;
  if (!styleSheet) {
    styleSheet = new CSSStyleSheet();
    styleSheet.replaceSync(css);
  }
  if (!root.adoptedStyleSheets.includes(styleSheet)) root.adoptedStyleSheets.push(styleSheet);
}
