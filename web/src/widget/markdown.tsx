// biome-ignore-all lint/suspicious/noArrayIndexKey: a parsed node is identified only by its index.
// biome-ignore-all lint/a11y/noNoninteractiveTabindex: a scrollable element must be focusable.
import { createElement, memo, type ReactNode, useMemo, useState } from "react";
import type { Block } from "../markdown/blocks.js";
import { IncrementalParser } from "../markdown/incremental.js";
import { type Inline, type InlineElement, parseInline } from "../markdown/inline.js";
import { CopyButton } from "./icon.js";
import type { Labels } from "./labels.js";
import { Link, parseSafeUrl } from "./link.js";
import { type Settings, SettingsContext, useLabels, useSettings } from "./settings.js";

export interface MarkdownProps extends Pick<Settings, "allowImage"> {
  children: string;
}

type BlockOfType<Type> = Extract<Block, { type: Type }>;

/** A reply's headings rank below the page's `h1` and the widget's `h2`. */
const HEADING_LEVEL_OFFSET = 2;
const MAX_HEADING_LEVEL = 6;

/** Renders GitHub-flavoured Markdown as elements. HTML in it stays text. */
export function Markdown({ children, allowImage }: MarkdownProps) {
  const inheritedSettings = useSettings();
  const settings = useMemo(
    () => (allowImage ? { ...inheritedSettings, allowImage } : inheritedSettings),
    [inheritedSettings, allowImage],
  );
  const [parser] = useState(() => new IncrementalParser());
  return (
    <SettingsContext.Provider value={settings}>
      <div className="vf-markdown">
        {parser.parseText(children).map((blocks, index) => (
          <BlockGroup key={index} blocks={blocks} />
        ))}
      </div>
    </SettingsContext.Provider>
  );
}

/** Renders the emphasis, code and links in `text`. */
export const InlineMarkdown = memo(function InlineMarkdown(props: {
  text: string;
  disableLinks?: boolean;
}) {
  return renderInlineNodes(parseInline(props.text), useSettings(), !!props.disableLinks);
});

/** Render `nodes`, merging adjacent strings. */
function renderInlineNodes(
  nodes: Inline[],
  settings: Settings,
  disableLinks: boolean,
): ReactNode[] {
  const rendered: ReactNode[] = [];
  for (const node of nodes) {
    const previous = rendered.at(-1);
    if (typeof node !== "string") {
      rendered.push(renderInlineElement(node, rendered.length, settings, disableLinks));
    } else if (typeof previous === "string") {
      rendered[rendered.length - 1] = previous + node;
    } else {
      rendered.push(node);
    }
  }
  return rendered;
}

function renderInlineElement(
  node: InlineElement,
  key: number,
  settings: Settings,
  disableLinks: boolean,
): ReactNode {
  if (node.tag === "br") return <br key={key} />;
  // HTML does not allow a link inside a link.
  const children = renderInlineNodes(node.children, settings, disableLinks || "url" in node);
  if (!("url" in node)) return createElement(node.tag, { key }, children);
  if (node.tag === "img" && parseSafeUrl(node.url) && settings.allowImage?.(node.url)) {
    const alt = children.filter((child) => typeof child === "string").join("");
    return <img key={key} src={node.url} alt={alt} loading="lazy" referrerPolicy="no-referrer" />;
  }
  const fallbackText = node.tag === "img" ? settings.labels.image : node.url;
  return (
    <Link key={key} href={disableLinks ? null : node.url}>
      {children.length ? children : fallbackText}
    </Link>
  );
}

const BlockGroup = memo(function BlockGroup({ blocks }: { blocks: Block[] }) {
  return <div className="vf-group">{renderBlocks(blocks)}</div>;
});

const BlockView = memo(
  function BlockView({ block }: { block: Block }): ReactNode {
    const labels = useLabels();
    switch (block.type) {
      case "paragraph":
        return renderTextBlock("p", block.text);
      case "heading": {
        const level = Math.min(MAX_HEADING_LEVEL, block.level + HEADING_LEVEL_OFFSET);
        return renderTextBlock(`h${level}`, block.text);
      }
      case "rule":
        return <hr />;
      case "quote":
        return <blockquote>{renderBlocks(block.blocks)}</blockquote>;
      case "code":
        return renderCodeBlock(block, labels);
      case "list":
        return renderList(block, labels);
      case "table":
        return renderTable(block);
    }
  },
  (previous, next) => previous.block.source === next.block.source,
);

function renderBlocks(blocks: Block[]): ReactNode {
  return blocks.map((block, index) => <BlockView key={index} block={block} />);
}

function renderTextBlock(tag: string, text: string): ReactNode {
  return createElement(tag, { dir: "auto" }, <InlineMarkdown text={text} />);
}

function renderCodeBlock({ language, text }: BlockOfType<"code">, labels: Labels): ReactNode {
  return (
    <div className="vf-code">
      <div className="vf-row">
        <span className="vf-grow">{language || labels.code}</span>
        <CopyButton text={text} />
      </div>
      <pre tabIndex={0}>
        <code>{text}</code>
      </pre>
    </div>
  );
}

function renderList({ start, items }: BlockOfType<"list">, labels: Labels): ReactNode {
  const listItems = items.map(({ checked, blocks }, index) => (
    <li key={index}>
      {checked !== undefined && (
        <input type="checkbox" checked={checked} disabled aria-label={labels.ok} />
      )}
      {renderBlocks(blocks)}
    </li>
  ));
  return createElement(start === undefined ? "ul" : "ol", { start, dir: "auto" }, listItems);
}

function renderTable({ alignments, header, rows }: BlockOfType<"table">): ReactNode {
  const renderRow = (Cell: "th" | "td", cells: string[], key?: number) => (
    <tr key={key}>
      {cells.map((text, columnIndex) => (
        <Cell key={columnIndex} data-align={alignments[columnIndex]}>
          <InlineMarkdown text={text} />
        </Cell>
      ))}
    </tr>
  );
  return (
    <div className="vf-table" tabIndex={0}>
      <table>
        <thead>{renderRow("th", header)}</thead>
        <tbody>{rows.map((cells, index) => renderRow("td", cells, index))}</tbody>
      </table>
    </div>
  );
}
