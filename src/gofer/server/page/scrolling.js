// Keeps the right part of a chat in view while it is drawn.

/** Keeps the end in view as the content grows, unless the reader has scrolled up. */
export function stickToEnd(scroll, content, signal, sticks = true) {
  let last = 0;
  scroll.onscroll = () => {
    const atEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 40;
    sticks = atEnd || (sticks && scroll.scrollTop >= last);
    last = scroll.scrollTop;
  };
  const observer = new ResizeObserver(() => sticks && (scroll.scrollTop = scroll.scrollHeight));
  observer.observe(content);
  observer.observe(scroll);
  signal.addEventListener("abort", () => observer.disconnect());
}

function rangesOf(search, node) {
  const escaped = search.trim().split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const [pattern, ranges] = [new RegExp(escaped.join("|"), "giu"), []];
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  for (let text; (text = walker.nextNode()); ) {
    for (const { index, 0: word } of text.data.matchAll(pattern)) {
      const range = new Range();
      range.setStart(text, index);
      range.setEnd(text, index + word.length);
      ranges.push(range);
    }
  }
  return ranges;
}

/** Marks the words of a search in the event at `seq`, and keeps them in view until the reader acts. */
export function stickToMatch(scroll, content, signal, seq, search) {
  const reveal = () => {
    const node = content.querySelector(`[data-seq="${seq}"]`);
    if (!node) return;
    node.closest(".chunk")?.classList.add("found");
    const ranges = rangesOf(search, node);
    CSS.highlights?.set("match", new Highlight(...ranges));
    scroll.scrollTop += (ranges[0] ?? node).getBoundingClientRect().top - scroll.getBoundingClientRect().top - scroll.clientHeight / 3;
  };
  const [sizes, changes, reading] = [new ResizeObserver(reveal), new MutationObserver(reveal), new AbortController()];
  sizes.observe(content);
  changes.observe(content, { childList: true, subtree: true });
  const release = () => {
    for (const observer of [sizes, changes]) observer.disconnect();
    reading.abort();
    if (!signal.aborted) stickToEnd(scroll, content, signal, false);
  };
  for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, release, { signal: reading.signal });
  signal.addEventListener("abort", release, { signal: reading.signal });
}
