import { renderToStaticMarkup } from "react-dom/server";
import { describe, expect, test } from "vitest";
import { IncrementalParser } from "../src/markdown/incremental.js";
import { Markdown, type MarkdownProps } from "../src/react.js";

/** Render `text`, without the wrappers and attributes that are irrelevant to parsing. */
function renderHtml(text: string, props?: Partial<MarkdownProps>) {
  return renderToStaticMarkup(<Markdown {...props}>{text}</Markdown>)
    .replace(/^<link[^>]*>/, "")
    .replace(/^<div class="vf-markdown"><div class="vf-group">|<\/div><\/div>$/g, "")
    .replace(/<div class="vf-row">.*?<\/div>/g, "")
    .replace(/ (dir|class|rel|target|tabindex|aria-label|disabled)="[^"]*"/g, "");
}

/** Return a function that picks pseudorandom items, in the same sequence on every run. */
function createRandomPicker(items: string[]) {
  let seed = 1;
  return () => {
    seed = (seed * 48271) % 2147483647;
    return items[seed % items.length];
  };
}

describe("inline", () => {
  test.each([
    [
      "*a* **b** ***c*** ~~d~~",
      "<em>a</em> <strong>b</strong> <em><strong>c</strong></em> <del>d</del>",
    ],
    ["**a *b* c**", "<strong>a <em>b</em> c</strong>"],
    ["*a **b** c*", "<em>a <strong>b</strong> c</em>"],
    ["**a *b***", "<strong>a <em>b</em></strong>"],
    ["**Note:**text", "<strong>Note:</strong>text"],
    ["**注意：**这是", "<strong>注意：</strong>这是"],
    ["*(a)* _b_.", "<em>(a)</em> <em>b</em>."],
    ["snake_case_name, 2*3*4, a * b, ~5 or ~6", "snake_case_name, 2*3*4, a * b, ~5 or ~6"],
    ["_private and other_name", "_private and other_name"],
    ["**unclosed `too", "**unclosed `too"],
    ["`a*b*` `` ` ``", "<code>a*b*</code> <code>`</code>"],
    ["\\*a\\* C:\\dir", "*a* C:\\dir"],
    ["a\nb<br>c", "a<br/>b<br/>c"],
    ["&lt;&#65;&#x42;&bogus;&#9999999;", "&lt;AB&amp;bogus;&amp;#9999999;"],
    ['[a **b**](/x_(y) "t")', '<a href="/x_(y)">a <strong>b</strong></a>'],
    ["[1] and [b](/b)", '[1] and <a href="/b">b</a>'],
    ["(https://a.test/x_y).", '(<a href="https://a.test/x_y">https://a.test/x_y</a>).'],
    ["[https://a.test](https://b.test)", '<a href="https://b.test">https://a.test</a>'],
    ["<mailto:a@b.test>", '<a href="mailto:a@b.test">mailto:a@b.test</a>'],
  ])("%j", (text, expected) => expect(renderHtml(text)).toBe(`<p>${expected}</p>`));
});

describe("blocks", () => {
  test.each([
    ["# A #\n## C#\n#tag", "<h3>A</h3><h4>C#</h4><p>#tag</p>"],
    ["A\n===\n\n* * *", "<h3>A</h3><hr/>"],
    ["\uFEFF# A\r\n\r\nb\r\n", "<h3>A</h3><p>b</p>"],
    ["> a\n> > b", "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>"],
    [
      "3. a\n  - b\n\n4. c",
      '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
    ],
    ["Do:\n- a\n\nNext", "<p>Do:</p><ul><li><p>a</p></li></ul><p>Next</p>"],
    ["- [x] a", '<ul><li><input type="checkbox" checked=""/><p>a</p></li></ul>'],
    ["````md\n```\n\t*a*\n````\nb", "<div><pre><code>```\n\t*a*</code></pre></div><p>b</p>"],
    ["```\nstill streaming", "<div><pre><code>still streaming</code></pre></div>"],
    [
      "1. a\n   ```\n   b\n   ```",
      '<ol start="1"><li><p>a</p><div><pre><code>b</code></pre></div></li></ol>',
    ],
    [
      "Rows:\na | b\n-|-:\n`x\\|y` | 2 | 3",
      '<p>Rows:</p><div><table><thead><tr><th>a</th><th data-align="right">b</th></tr></thead>' +
        '<tbody><tr><td><code>x|y</code></td><td data-align="right">2</td><td>3</td></tr>' +
        "</tbody></table></div>",
    ],
  ])("%j", (text, expected) => expect(renderHtml(text)).toBe(expected));
});

test.each([
  "javascript:alert(1)",
  "JaVaScRiPt:alert(1)",
  "<\u0001java\tscript:alert(1)>",
  "data:text/html,x",
  "vbscript:x",
  "file:///etc/hosts",
  "blob:https://a.test/1",
])("a link to %j renders as plain text", (url) => {
  expect(renderHtml(`[a](${url}) ![b](${url})`, { allowImage: () => true })).toBe("<p>a b</p>");
});

test("an image is a link unless it is allowed", () => {
  const text = "![chart](https://a.test/c.png)";
  expect(renderHtml(text)).toBe('<p><a href="https://a.test/c.png">chart</a></p>');
  expect(renderHtml(text, { allowImage: () => true })).toContain('<img src="https://a.test/c.png"');
});

// Quadratic parsing would exceed the timeout, and unbounded nesting would overflow the stack.
test.each([
  ...["[", "[](", "[](a", '[](a "', "[a](<", "*a ", "*a _b ", "a* ", "`", "` `` ", "<https://a"],
  ...["> ", "- ", "1. ", "#", " ", "\t", "-", "|", "\\", "&a", "http://a.)", "~~~"],
])("a long repetition of %j renders", (token) => {
  expect(renderHtml(`${token.repeat(300_000 / token.length)}!\n\nend`)).toContain("end");
});

test("deeply nested emphasis renders", () => {
  expect(renderHtml(`${"*a ".repeat(50_000)}${"b* ".repeat(50_000)}`)).toContain("<em>");
});

test("every prefix of random markup renders, with its letters intact", () => {
  const tokens = [..."*_~`[]()!|>-#\\ \n\t", "\n\n", "**", "    ", "- ", "\u00a0", "\u2028", "é"];
  const pickToken = createRandomPicker(tokens);
  for (let trial = 0; trial < 150; trial++) {
    let text = "";
    for (let length = 0; length < 30; length++) {
      text += pickToken();
      const html = renderHtml(text);
      if (!/```|~~~|\]\(|\|/.test(text)) {
        expect(html.split("é").length).toBe(text.split("é").length);
      }
    }
  }
});

test("incremental parsing returns the same blocks as parsing the whole text", () => {
  const tokens = [
    ..."\n\n\r\t #>|-=a1.",
    "\n\n",
    "\r\n",
    "- ",
    "1. ",
    "```",
    "    ",
    "a|b\n",
    "-|-",
  ];
  // `lineIndex` is relative to where each parse starts.
  const serializeGroups = (groups) =>
    JSON.stringify(groups, (key, value) => (key === "lineIndex" ? 0 : value));
  const pickToken = createRandomPicker(tokens);
  for (let trial = 0; trial < 200; trial++) {
    const parser = new IncrementalParser();
    let text = "";
    for (let length = 0; length < 80; length++) {
      text += pickToken();
      const expected = serializeGroups(new IncrementalParser().parseText(text));
      expect(serializeGroups(parser.parseText(text)), JSON.stringify(text)).toBe(expected);
    }
    expect(parser.parseText("Other").flat()).toMatchObject([{ text: "Other" }]);
  }
});

test("a finished block is not parsed again", () => {
  const parser = new IncrementalParser();
  const text = "Some text.\n\n- one\n- two\n\n".repeat(100);
  const before = parser.parseText(`${text}And`);
  const after = parser.parseText(`${text}And more.\n\n# Next`);
  expect(after.flat()).toHaveLength(202);
  expect(after.filter((group) => !before.includes(group))).toHaveLength(1);
  expect(after.flat().filter((block) => !before.flat().includes(block))).toHaveLength(3);
});
