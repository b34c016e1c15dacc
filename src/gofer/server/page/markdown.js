// The Markdown that models write, as DOM nodes. HTML stays text, and an image becomes a link.
// Any prefix of a document is valid, since it is drawn while it streams.

import { copyButton, h } from "./dom.js";

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)])(?: {1,4}|$)/;
const DIVIDER = /^(?=.*\|)(?=.*-)[ |:-]+$/;

export const markdown = (text) => blocks(text.split(/\r\n?|\n/), 0);

/** Draws `text` in `node`, leaving unchanged blocks alone so that a selection survives. */
export function redraw(node, text) {
  const fresh = markdown(text);
  let same = 0;
  while (same < fresh.length && fresh[same].isEqualNode(node.children[same] ?? null)) same++;
  while (node.children.length > same) node.lastChild.remove();
  for (const block of fresh.slice(same)) node.append(block);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", lines.join("\n"))];
  const nodes = [];
  let at = 0;
  const takeWhile = (test) => {
    const start = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(start, at);
  };
  const isTable = () => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");
  const opens = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(line));

  function code([, indent, fence, language]) {
    at++;
    const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
    const body = takeWhile((line) => !closes(line)).map((line) => dedent(line, indent.length));
    at++;
    const text = body.join("\n");
    const caption = h("figcaption", h("span", language), copyButton(text));
    return h("figure", caption, h("pre", { tabIndex: 0 }, h("code", text)));
  }

  function list([, , first]) {
    const ordered = /\d/.test(first);
    const node = ordered ? h("ol", { start: parseInt(first) }) : h("ul");
    for (let found; (found = ITEM.exec(lines[at] ?? "")) && /\d/.test(found[2]) === ordered; ) {
      if (RULE.test(lines[at])) break;
      const head = lines[at++].slice(found[0].length);
      const inner = takeWhile((line) => !line.trim() || line.search(/\S/) > found[1].length + 1 || line[0] === "\t");
      const task = /^\[([ xX])\] /.exec(head);
      const own = [task ? (task[1] === " " ? "☐ " : "☑ ") + head.slice(4) : head];
      const rest = inner.map((line) => dedent(line.replace(/^\t/, "    "), found[0].length));
      node.append(h("li", blocks(own.concat(rest), depth + 1)));
    }
    return node;
  }

  function table() {
    const [head, divider] = [cells(lines[at++]), cells(lines[at++])];
    const side = (rule = "") => (rule.endsWith(":") ? (rule[0] === ":" ? ".center" : ".right") : "");
    const row = (tag, texts) => h("tr", texts.map((text, n) => h(tag + side(divider[n]), inline(text))));
    const rows = takeWhile((line) => line.includes("|")).map((line) => row("td", cells(line)));
    return h(".table", h("table", h("thead", row("th", head)), h("tbody", rows)));
  }

  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) at++;
    else if ((found = FENCE.exec(line))) nodes.push(code(found));
    else if ((found = HEADING.exec(line))) {
      nodes.push(h(`h${Math.min(found[1].length + 1, 6)}`, inline(found[2])));
      at++;
    } else if (RULE.test(line)) {
      nodes.push(h("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((next) => QUOTE.test(next)).map((next) => next.replace(QUOTE, ""));
      nodes.push(h("blockquote", blocks(quoted, depth + 1)));
    } else if ((found = ITEM.exec(line))) nodes.push(list(found));
    else if (isTable()) nodes.push(table());
    else {
      at++;
      const more = takeWhile((next) => next.trim() && !opens(next) && !isTable());
      nodes.push(h("p", inline([line].concat(more).join("\n").trim())));
    }
  }
  return nodes;
}

const dedent = (line, width) => line.slice(Math.min(width, /^ */.exec(line)[0].length));

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

// Each span has a greatest length, so that text full of openers takes linear time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,5})(?<code>[^`][^]{0,1000}?)(?<!`)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,100}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<angled>https?:\/\/[^\s<>]{1,2000})>/,
    /(?<bare>https?:\/\/[^\s<>`*]{0,2000}[^\s<>`*.,;:!?'")\]])/,
    /(?<mark>\*\*\*|\*\*|~~|(?<!\w)__)(?=\S)(?<strong>[^]{1,1000}?)(?<=\S)\k<mark>(?!\*)/,
    /\*(?=[^\s*])(?<starred>(?:[^*]|\*\*[^*]{1,200}\*\*){1,500}?)(?<=\S)\*(?!\*)/,
    /(?<!\w)_(?=[^\s_])(?<lined>[^_]{1,500})(?<=\S)_(?!\w)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

function inline(text, depth = 0) {
  if (depth > 4) return [text];
  const nodes = [];
  let end = 0;
  for (const found of text.matchAll(SPAN)) {
    nodes.push(text.slice(end, found.index), span(found.groups, found[0], depth + 1));
    end = found.index + found[0].length;
  }
  return nodes.concat(text.slice(end));
}

function span({ escaped, code, image, label, target, angled, bare, mark, strong, starred, lined }, whole, depth) {
  if (escaped) return escaped;
  if (code) return h("code", code);
  if (target) return link(target, image ? `Image: ${label || target}` : inline(label || target, depth)) ?? whole;
  if (angled || bare) return link(angled ?? bare, angled ?? bare);
  if (mark === "***") return h("strong", h("em", inline(strong, depth)));
  if (mark) return h(mark === "~~" ? "del" : "strong", inline(strong, depth));
  return h("em", inline(starred ?? lined, depth));
}

function link(href, content) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return null;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, content);
}
