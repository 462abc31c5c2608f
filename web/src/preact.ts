/** The part of React's API that the widget uses, on Preact. `preact/compat` is 2 kB larger. */

import { Component, createElement, type FunctionComponent, options } from "preact";
import { useLayoutEffect, useReducer, useRef } from "preact/hooks";

export { createContext, createElement, Fragment } from "preact";
export * from "preact/hooks";

type Props = Record<string, unknown>;

// React's `onChange` fires at each keystroke, like the DOM's `input` event.
options.vnode = (vnode) => {
  const props = vnode.props as Props;
  const isField = vnode.type === "input" || vnode.type === "textarea";
  if (isField && props.onChange && props.type !== "file") props.onInput = props.onChange;
};

function isShallowEqual(left: Props, right: Props): boolean {
  return Object.keys({ ...left, ...right }).every((key) => left[key] === right[key]);
}

/** React's `memo`. */
export function memo(component: FunctionComponent<Props>, arePropsEqual = isShallowEqual) {
  return class extends Component<Props> {
    override shouldComponentUpdate(nextProps: Props) {
      return !arePropsEqual(this.props, nextProps);
    }
    render() {
      return createElement(component, this.props);
    }
  };
}

/** React's `useSyncExternalStore`, without the snapshot for server-side rendering. */
export function useSyncExternalStore<T>(
  subscribe: (onChange: () => void) => () => void,
  getSnapshot: () => T,
): T {
  const [, forceRender] = useReducer((renderCount: number, _: null) => renderCount + 1, 0);
  const snapshot = getSnapshot();
  const lastRender = useRef({ snapshot, getSnapshot });
  lastRender.current = { snapshot, getSnapshot };
  useLayoutEffect(() => {
    function renderIfChanged() {
      const { current } = lastRender;
      if (!Object.is(current.snapshot, current.getSnapshot())) forceRender(null);
    }
    const unsubscribe = subscribe(renderIfChanged);
    renderIfChanged();
    return unsubscribe;
  }, [subscribe]);
  return snapshot;
}
