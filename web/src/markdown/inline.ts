/** Parses emphasis, code and links in one pass, with a bounded stack. */

export type InlineElement =
  | { tag: "em" | "strong" | "del" | "code" | "br"; children: Inline[] }
  | { tag: "a" | "img"; url: string; children: Inline[] };

export type Inline = string | InlineElement;

/** An opening delimiter that is not closed yet: a run of `*`, `_` or `~`, a `[` or a `![`. */
interface Opener {
  delimiter: string;
  /** The index of the output node that holds `delimiter` as text. */
  nodeIndex: number;
}

/** Older openers stay text, which bounds both the search for one and the depth of the result. */
const MAX_OPENERS = 24;
const MAX_CODE_POINT = 0x10ffff;

const TOKEN = new RegExp(
  [
    /\\[!-/:-@[-`{-~\n]/, // An escaped punctuation mark or newline.
    /`+|\*+|_+|~+/,
    /!?\[|\]/,
    /\n|<br ?\/?>/,
    /&#?\w{1,8};/,
    /<(?:https?|mailto):[^\s<>]+>/,
    /\bhttps?:\/\/[^\s<>[\]`]+/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gi",
);
const LINE_BREAK = /^(\\?\n|<br)/i;
/** `(url "title")`. Group 1 is a URL in angle brackets, and group 2 is a bare one. */
const LINK_DESTINATION =
  /\( ?(?:<([^<>\n]*)>|((?:[^\s()]|\([^\s()]*\)){0,4096}))(?: "[^"\n]*")? ?\)/y;
const ALPHANUMERIC = /[\p{L}\p{N}]/u;
const ENTITY_CODE_POINTS = new Map(
  Object.entries({ amp: 38, lt: 60, gt: 62, quot: 34, nbsp: 160 }),
);

/** Parse the text of one block into strings and elements. */
export function parseInline(text: string): Inline[] {
  return new InlineParser(text).parseAllTokens();
}

class InlineParser {
  #text: string;
  /** The offset of the first character that is not consumed yet. */
  #offset = 0;
  #nodes: Inline[] = [];
  #openers: Opener[] = [];
  /** The offset of the last backtick run of each length, so an unclosed run needs no search. */
  #lastBacktickOffsets = new Map<number, number>();

  constructor(text: string) {
    this.#text = text;
    for (const run of text.matchAll(/`+/g)) this.#lastBacktickOffsets.set(run[0].length, run.index);
  }

  parseAllTokens(): Inline[] {
    while (true) {
      TOKEN.lastIndex = this.#offset;
      const match = TOKEN.exec(this.#text);
      const plainText = this.#text.slice(this.#offset, match?.index);
      if (plainText || !match) this.#nodes.push(plainText);
      if (!match) return this.#nodes;
      this.#offset = match.index + match[0].length;
      this.#parseToken(match[0], match.index);
    }
  }

  #parseToken(token: string, tokenOffset: number): void {
    if (LINE_BREAK.test(token)) this.#nodes.push({ tag: "br", children: [] });
    else if (token[0] === "\\") this.#nodes.push(token.slice(1));
    else if (token[0] === "`") this.#parseCodeSpan(token);
    else if (token[0] === "&") this.#nodes.push(decodeEntity(token));
    else if (token === "]") this.#closeBracket();
    else if (token.endsWith("[")) this.#pushOpener(token);
    else if (/^[*_~]/.test(token)) this.#parseEmphasis(token, tokenOffset);
    else this.#parseAutolink(token);
  }

  #pushOpener(delimiter: string): void {
    this.#openers.push({ delimiter, nodeIndex: this.#nodes.length });
    this.#nodes.push(delimiter);
    if (this.#openers.length > MAX_OPENERS) this.#openers.shift();
  }

  /** Remove and return the nodes after `opener`, and discard the openers among them. */
  #extractChildren(opener: Opener): Inline[] {
    this.#openers.length = this.#openers.indexOf(opener) + 1;
    return this.#nodes.splice(opener.nodeIndex + 1);
  }

  #parseCodeSpan(backticks: string): void {
    const isClosed = (this.#lastBacktickOffsets.get(backticks.length) ?? 0) >= this.#offset;
    if (!isClosed) {
      this.#nodes.push(backticks);
      return;
    }
    const backtickRuns = /`+/g;
    backtickRuns.lastIndex = this.#offset;
    let closingRun = backtickRuns.exec(this.#text);
    while (closingRun && closingRun[0] !== backticks) closingRun = backtickRuns.exec(this.#text);
    const code = this.#text.slice(this.#offset, closingRun?.index).replaceAll("\n", " ");
    this.#offset = closingRun ? backtickRuns.lastIndex : this.#text.length;
    this.#nodes.push({ tag: "code", children: [code.replace(/^ (.+) $/, "$1")] });
  }

  /** Close openers with the delimiter `run`. What remains of it becomes an opener or text. */
  #parseEmphasis(run: string, runOffset: number): void {
    const before = this.#text[runOffset - 1] ?? " ";
    const after = this.#text[this.#offset] ?? " ";
    if (!isEmphasisDelimiter(run, before, after)) {
      this.#nodes.push(run);
      return;
    }
    const isBeforeWord = ALPHANUMERIC.test(after);
    const canClose =
      /\S/.test(before) && (ALPHANUMERIC.test(before) || !isBeforeWord || run.length > 1);
    const remainder = canClose ? this.#closeEmphasis(run, isBeforeWord) : run;
    if (remainder && /\S/.test(after)) this.#pushOpener(remainder);
    else this.#nodes.push(remainder);
  }

  /** Close as many openers as `run` matches, and return its unused characters. */
  #closeEmphasis(run: string, isBeforeWord: boolean): string {
    let remainder = run;
    while (remainder) {
      const opener = this.#openers.findLast(({ delimiter }) => delimiter[0] === run[0]);
      if (!opener || opener.nodeIndex === this.#nodes.length - 1) break;
      // CommonMark's rule of three: in `*a**b**c*`, the first `**` opens and does not close.
      if (isBeforeWord && opener.delimiter.length + remainder.length === 3) break;
      const usedLength = Math.min(2, remainder.length, opener.delimiter.length);
      const children = this.#extractChildren(opener);
      opener.delimiter = opener.delimiter.slice(usedLength);
      this.#nodes[opener.nodeIndex] = opener.delimiter;
      if (!opener.delimiter) this.#openers.pop();
      this.#nodes.push({ tag: getEmphasisTag(run, usedLength), children });
      remainder = remainder.slice(usedLength);
    }
    return remainder;
  }

  /** Complete a link or an image if a destination follows. Otherwise the `]` is text. */
  #closeBracket(): void {
    const opener = this.#openers.findLast(({ delimiter }) => delimiter.endsWith("["));
    LINK_DESTINATION.lastIndex = this.#offset;
    const destination = opener && LINK_DESTINATION.exec(this.#text);
    if (destination) {
      const children = this.#extractChildren(opener);
      const url = (destination[1] ?? destination[2] ?? "").replaceAll("&amp;", "&");
      const tag = opener.delimiter === "[" ? "a" : "img";
      this.#nodes[opener.nodeIndex] = { tag, url, children };
      this.#offset = LINK_DESTINATION.lastIndex;
    } else {
      this.#nodes.push("]");
    }
    if (opener) this.#openers.splice(this.#openers.indexOf(opener), 1);
  }

  #parseAutolink(token: string): void {
    const isBracketed = token[0] === "<";
    const url = isBracketed ? token.slice(1, -1) : trimTrailingPunctuation(token);
    if (!isBracketed) this.#offset -= token.length - url.length;
    this.#nodes.push({ tag: "a", url, children: [url] });
  }
}

/** Whether `run`, between the characters `before` and `after`, can open or close emphasis. */
function isEmphasisDelimiter(run: string, before: string, after: string): boolean {
  const hasValidLength = run[0] === "~" ? run.length === 2 : run.length <= 3;
  // `snake_case` and `2*3` are not emphasis, though `un*believ*able` is.
  const wordCharacter = run[0] === "_" ? ALPHANUMERIC : /\d/;
  const isInsideWord = run.length < 3 && wordCharacter.test(before) && wordCharacter.test(after);
  return hasValidLength && !isInsideWord;
}

function getEmphasisTag(run: string, usedLength: number): "del" | "strong" | "em" {
  if (run[0] === "~") return "del";
  return usedLength > 1 ? "strong" : "em";
}

/** Remove the surrounding sentence's punctuation from the end of a bare `url`. */
function trimTrailingPunctuation(url: string): string {
  const punctuation = url.includes("(") ? ".,:;!?*_~'\"" : ".,:;!?*_~'\")";
  let length = url.length;
  while (punctuation.includes(url.charAt(length - 1))) length--;
  return url.slice(0, length);
}

/** Return the character for an HTML entity, or `entity` itself if it is unknown or invalid. */
function decodeEntity(entity: string): string {
  const name = entity.slice(1, -1);
  // A leading zero turns `x42` into the hexadecimal literal `0x42`.
  const codePoint = name[0] === "#" ? Number(`0${name.slice(1)}`) : ENTITY_CODE_POINTS.get(name);
  return codePoint && codePoint <= MAX_CODE_POINT ? String.fromCodePoint(codePoint) : entity;
}
