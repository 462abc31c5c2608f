import { type ReactNode, useMemo } from "react";
import { DEFAULT_LABELS, type Labels } from "./labels.js";
import { type Settings, SettingsContext } from "./settings.js";
import { adoptStyles } from "./styles.js";

export interface FrameProps extends Omit<Settings, "labels"> {
  title?: string;
  labels?: Partial<Labels>;
  className?: string;
  /** Pixels, or any CSS length. Default: 500. */
  height?: number | string;
  /** Default: the page's `color-scheme`. */
  theme?: "light" | "dark" | "system";
  children?: ReactNode;
}

/** The widget's container, which provides styles and settings to the parts inside it. */
export function Frame({ height, ...props }: FrameProps) {
  const { toolLabels, allowImage, showReasoning, showAgentName, feedback } = props;
  const labels = { ...DEFAULT_LABELS, ...props.labels } as Labels;
  // Labels are compared by value, because new settings render every message again.
  const labelsJson = JSON.stringify(props.labels);
  // biome-ignore lint/correctness/useExhaustiveDependencies: `labelsJson` covers `labels`.
  const settings = useMemo(
    () => ({ labels, toolLabels, allowImage, showReasoning, showAgentName, feedback }),
    [labelsJson, toolLabels, allowImage, showReasoning, showAgentName, feedback],
  );
  return (
    <section
      ref={adoptStyles}
      className={`vf ${props.className ?? ""}`}
      data-theme={props.theme}
      style={{ height: typeof height === "number" ? `${height}px` : height }}
      aria-label={props.title ?? labels.title}
    >
      <SettingsContext.Provider value={settings}>{props.children}</SettingsContext.Provider>
    </section>
  );
}
