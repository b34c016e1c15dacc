// Markdown as DOM nodes. The server parses it into trees of [tag, attributes, ...children].

import { post } from "./api.js";
import { copyButton, directionOf, fill, h, serial, sleep, words } from "./dom.js";

const BATCH = 20;
const MAX_LENGTH = 200_000; // a longer text stays plain
const DIRECTED = /^(p|h\d|ul|ol|blockquote|table|th|td)$/;
const queue = [];

/** The newest texts go first, since the end of a chat is what is in view. */
const drain = serial(async () => {
  await sleep(0);
  while (queue.length) {
    const batch = [queue.pop()];
    for (let size = batch[0].text.length; queue.length && batch.length < BATCH && size < MAX_LENGTH; ) {
      size += batch[batch.push(queue.pop()) - 1].text.length;
    }
    const found = await post("markdown", { texts: batch.map(({ text }) => text.toWellFormed()) }).catch((error) => error);
    batch.forEach(({ resolve, reject }, n) => (found instanceof Error ? reject(found) : resolve(found[n])));
  }
});
const parse = (text) => new Promise((resolve, reject) => (queue.push({ text, resolve, reject }), drain()));

export const link = (url, ...children) =>
  /^(https?:\/\/|mailto:)/i.test(url) ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, children) : h("span", children);

function build(tree) {
  if (typeof tree === "string") return document.createTextNode(tree);
  const [tag, { href, language, start, style }, ...inner] = tree;
  if (tag === "a") return link(href, ...inner.map(build));
  const node = h(style ? `${tag}.${style}` : tag, start === undefined ? {} : { start }, inner.map(build));
  if (DIRECTED.test(tag)) node.dir = directionOf(node.textContent);
  if (tag === "table") return h(".table", { dir: node.dir }, node);
  if (language === undefined) return node;
  const copy = copyButton((button) => button.closest("figure").querySelector("code").textContent);
  return h("figure", h("figcaption", h("span", language), copy), h("pre", { tabIndex: 0 }, node));
}

/** Gives `node` these children from index `from` on. What can stay does, so a click or a selection survives. */
function patch(node, children, from = 0) {
  const old = [...node.childNodes].slice(from);
  children.forEach((fresh, n) => {
    if (!old[n]) node.append(fresh);
    else if (old[n].isEqualNode(fresh)) return;
    else if (old[n] instanceof Text && fresh instanceof Text && fresh.data.startsWith(old[n].data)) old[n].appendData(fresh.data.slice(old[n].length));
    else if (old[n].cloneNode().isEqualNode(fresh.cloneNode())) patch(old[n], [...fresh.childNodes]);
    else old[n].replaceWith(fresh);
  });
  for (const extra of old.slice(children.length)) extra.remove();
}

function offsetOfLine(text, line) {
  const breaks = /\r\n?|\n/g;
  for (let n = 0; n < line; n++) breaks.exec(text);
  return breaks.lastIndex;
}

/** A text that may still grow. Until the server has parsed it, and if it cannot, it is shown plain. */
export class Prose {
  node = h(".prose");
  #text = "";
  #growing = false;
  #settled = { length: 0, blocks: 0 }; // the start, which more text cannot change

  show(text, { growing = false } = {}) {
    if (text === this.#text && growing === this.#growing) return this;
    if (!text.startsWith(this.#text)) fill(this.node);
    if (!growing || !this.node.firstChild) this.#settled = { length: 0, blocks: 0 };
    [this.#text, this.#growing] = [text, growing];
    if (text && !this.node.firstChild) this.#showPlain();
    if (text) this.#draw();
    return this;
  }

  #showPlain() {
    this.#settled = { length: 0, blocks: 0 };
    patch(this.node, [words("p.plain", this.#text)]);
  }

  #draw = serial(async () => {
    const [text, from, began] = [this.#text, this.#settled, performance.now()];
    const rest = text.slice(from.length);
    if (rest.length > MAX_LENGTH) return this.#showPlain();
    try {
      const { blocks, lines } = await parse(rest);
      if (from !== this.#settled || !this.#text.startsWith(text)) return;
      patch(this.node, blocks.map(build), from.blocks);
      const done = blocks.length - 2;
      if (this.#growing && done > 0) this.#settled = { length: from.length + offsetOfLine(rest, lines[done]), blocks: from.blocks + done };
    } catch (error) {
      this.#showPlain();
      if (!(error.status < 500)) setTimeout(() => this.node.isConnected && this.#draw(), 2000);
    }
    // A long block is parsed anew as it grows, so the pauses grow with it.
    if (this.#growing) await sleep(Math.min(1000, 30 + 2 * (performance.now() - began)));
  });
}
