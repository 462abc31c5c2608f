/** Splits Markdown into blocks. Each line is read a bounded number of times. */

export type Alignment = "left" | "center" | "right" | undefined;

export interface ListItem {
  /** Undefined unless the item is a task. */
  checked: boolean | undefined;
  blocks: Block[];
}

type BlockContent =
  | { type: "paragraph"; text: string }
  | { type: "heading"; level: number; text: string }
  | { type: "code"; language: string; text: string }
  | { type: "rule" }
  | { type: "quote"; blocks: Block[] }
  | { type: "list"; start: number | undefined; items: ListItem[] }
  | { type: "table"; alignments: Alignment[]; header: string[]; rows: string[][] };

export type Block = BlockContent & {
  /** The block's Markdown, which shows whether it has changed while its message streams. */
  source: string;
  /** The index of its first line, in the lines that were parsed. */
  lineIndex: number;
};

/** Quotes and lists that are nested deeper than this stay text. */
const MAX_DEPTH = 12;
const CODE_INDENT = 4;

const OPENING_FENCE = /^( {0,3})(`{3,}(?=[^`]*$)(?!`)|~{3,})(.*)/s;
const CLOSING_FENCE = /^ {0,3}(`+|~+) *$/;
const HEADING = /^ {0,3}(#{1,6})(?: |$)(.*)/s;
const HEADING_UNDERLINE = /^ {0,3}(=+|-{2,})$/;
const RULE = /^(-{3,}|\*{3,}|_{3,})$/;
const QUOTE_PREFIX = /^ {0,3}> ?/;
const ITEM_PREFIX = /^( {0,3})([-+*]|\d{1,9}[.)])( {1,4}(?! )| |$)/;
const TASK_PREFIX = /^\[([ xX])\] /;
const TABLE_DELIMITER = /^:?-+:?$/;
const BLOCK_PREFIXES = [OPENING_FENCE, HEADING, QUOTE_PREFIX, ITEM_PREFIX];

const getIndent = (line: string) => line.length - line.trimStart().length;
const isBlank = (line: string) => !line.trim();
const isRule = (line: string) => RULE.test(line.replaceAll(" ", ""));
const isBlockStart = (line: string) =>
  BLOCK_PREFIXES.some((prefix) => prefix.test(line)) || isRule(line);

/** Parse `lines`, which have no line endings. `depth` counts the enclosing quotes and lists. */
export function parseBlocks(lines: string[], depth = 0): Block[] {
  return new BlockParser(lines, depth).parseAllBlocks();
}

/** A cursor over lines. Each `#parse` method starts at its block's first line and consumes it. */
class BlockParser {
  #lines: string[];
  #depth: number;
  #index = 0;

  constructor(lines: string[], depth: number) {
    this.#lines = lines;
    this.#depth = depth;
  }

  parseAllBlocks(): Block[] {
    const blocks: Block[] = [];
    while (this.#index < this.#lines.length) {
      if (isBlank(this.#peekLine())) {
        this.#index++;
        continue;
      }
      const lineIndex = this.#index;
      const content = this.#parseBlock();
      const source = this.#lines.slice(lineIndex, this.#index).join("\n");
      blocks.push({ ...content, lineIndex, source });
    }
    return blocks;
  }

  /** Return the line at `offset` from the cursor, with each leading tab as four spaces. */
  #peekLine(offset = 0): string {
    const line = this.#lines[this.#index + offset] ?? "";
    return line.replace(/^\t+/, (tabs) => "    ".repeat(tabs.length));
  }

  /** Consume lines until `extractContent` returns false, and return its other results. */
  #consumeLines(extractContent: (line: string) => string | false): string[] {
    const contents: string[] = [];
    for (; this.#index < this.#lines.length; this.#index++) {
      const content = extractContent(this.#peekLine());
      if (content === false) break;
      contents.push(content);
    }
    return contents;
  }

  #parseBlock(): BlockContent {
    const line = this.#peekLine();
    if (getIndent(line) >= CODE_INDENT) return this.#parseIndentedCode();
    const fenceMatch = OPENING_FENCE.exec(line);
    if (fenceMatch) return this.#parseFencedCode(fenceMatch);
    const headingMatch = HEADING.exec(line);
    if (headingMatch) return this.#parseHeading(headingMatch);
    if (isRule(line)) {
      this.#index++;
      return { type: "rule" };
    }
    if (this.#depth < MAX_DEPTH) {
      const listMarker = ITEM_PREFIX.exec(line)?.[2];
      if (listMarker) return this.#parseList(listMarker);
      if (QUOTE_PREFIX.test(line)) return this.#parseQuote();
    }
    const alignments = this.#peekTableAlignments();
    return alignments ? this.#parseTable(alignments) : this.#parseParagraph();
  }

  #parseIndentedCode(): BlockContent {
    const codeLines = this.#consumeLines(
      (line) => (isBlank(line) || getIndent(line) >= CODE_INDENT) && line.slice(CODE_INDENT),
    );
    return { type: "code", language: "", text: codeLines.join("\n").trimEnd() };
  }

  #parseFencedCode([, indent = "", fence = "", info = ""]: string[]): BlockContent {
    this.#index++;
    const codeLines = this.#consumeLines((line) => {
      if (line.trim().startsWith(fence) && CLOSING_FENCE.test(line)) return false;
      // Fenced code keeps its tabs.
      const originalLine = this.#lines[this.#index] ?? "";
      return originalLine.slice(Math.min(indent.length, getIndent(line)));
    });
    this.#index++;
    const language = info.trim().split(" ", 1)[0] ?? "";
    return { type: "code", language, text: codeLines.join("\n") };
  }

  #parseHeading([, hashes = "", title = ""]: string[]): BlockContent {
    this.#index++;
    return { type: "heading", level: hashes.length, text: title.trim().replace(/ #+$/, "") };
  }

  #parseQuote(): BlockContent {
    const quotedLines = this.#consumeLines(
      (line) => QUOTE_PREFIX.test(line) && line.replace(QUOTE_PREFIX, ""),
    );
    return { type: "quote", blocks: parseBlocks(quotedLines, this.#depth + 1) };
  }

  /** Parse the items whose marker ends in the same character as `firstMarker`. */
  #parseList(firstMarker: string): BlockContent {
    const items: ListItem[] = [];
    while (true) {
      const line = this.#peekLine();
      const [prefix = "", indent = "", marker = ""] = ITEM_PREFIX.exec(line) ?? [];
      if (marker.at(-1) !== firstMarker.at(-1) || isRule(line)) break;
      items.push(this.#parseListItem(prefix.length, indent.length));
    }
    const isOrdered = firstMarker.length > 1;
    return { type: "list", start: isOrdered ? Number.parseInt(firstMarker, 10) : undefined, items };
  }

  #parseListItem(prefixLength: number, markerIndent: number): ListItem {
    const firstLine = this.#peekLine().slice(prefixLength);
    this.#index++;
    // Models often indent a nested list by only two spaces, even under "1. ".
    const minContentIndent = markerIndent + 2;
    let isAfterBlank = false;
    const otherLines = this.#consumeLines((line) => {
      const continuesParagraph = !isAfterBlank && !isBlockStart(line);
      isAfterBlank = isBlank(line);
      const isInItem = isAfterBlank || continuesParagraph || getIndent(line) >= minContentIndent;
      return isInItem && line.slice(Math.min(getIndent(line), prefixLength));
    });
    const taskMatch = TASK_PREFIX.exec(firstLine);
    return {
      checked: taskMatch ? taskMatch[1] !== " " : undefined,
      blocks: parseBlocks([firstLine.replace(TASK_PREFIX, ""), ...otherLines], this.#depth + 1),
    };
  }

  /** Return the column alignments if a table starts at the cursor, and otherwise undefined. */
  #peekTableAlignments(): Alignment[] | undefined {
    const headerLine = this.#peekLine();
    if (!headerLine.includes("|") || !this.#peekLine(1).includes("|")) return;
    const delimiters = splitCells(this.#peekLine(1));
    if (delimiters.length !== splitCells(headerLine).length) return;
    if (!delimiters.every((delimiter) => TABLE_DELIMITER.test(delimiter))) return;
    return delimiters.map(parseAlignment);
  }

  #parseTable(alignments: Alignment[]): BlockContent {
    const header = splitCells(this.#peekLine());
    this.#index += 2;
    // Unlike on GitHub, extra cells are kept, so that a stray `|` cannot hide part of an answer.
    const rows = this.#consumeLines((line) => line.includes("|") && line).map(splitCells);
    return { type: "table", alignments, header, rows };
  }

  /** Parse a paragraph, which is a heading if it is underlined. */
  #parseParagraph(): BlockContent {
    const firstIndex = this.#index;
    const textLines = this.#consumeLines(
      (line) => (this.#index === firstIndex || !this.#isParagraphEnd(line)) && line.trim(),
    );
    const text = textLines.join("\n");
    const nextLine = this.#peekLine();
    if (!HEADING_UNDERLINE.test(nextLine)) return { type: "paragraph", text };
    this.#index++;
    return { type: "heading", level: nextLine.includes("=") ? 1 : 2, text };
  }

  #isParagraphEnd(line: string): boolean {
    return (
      isBlank(line) ||
      HEADING_UNDERLINE.test(line) ||
      isBlockStart(line) ||
      !!this.#peekTableAlignments()
    );
  }
}

function parseAlignment(delimiter: string): Alignment {
  if (!delimiter.endsWith(":")) return undefined;
  return delimiter.startsWith(":") ? "center" : "right";
}

/** Split a table row at each unescaped `|`. */
function splitCells(row: string): string[] {
  const withoutOuterPipes = row.trim().replace(/^\||(?<!\\)\|$/g, "");
  return withoutOuterPipes.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}
