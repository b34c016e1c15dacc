// Questions to a person: as cards in a chat, and all together in the inbox.

import { get, pathOf, post } from "./api.js";
import { ago, argumentList, fill, fold, h, serial, sessionLink, spelled, toast } from "./dom.js";

function preview(text) {
  const lines = spelled(text).replace(/\n$/, "").split("\n");
  const first = lines.findIndex((line) => /^@@ .* @@/.test(line));
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  const kind = (line, n) => (first < 0 ? "" : n < first ? ".file" : (kinds[line[0]] ?? ""));
  return h("pre.preview", { tabIndex: 0 }, lines.map((line, n) => h(`span${kind(line, n)}`, `${line}\n`)));
}

function card(session, asked, answered) {
  const isInput = asked.kind === "input";
  const label = isInput ? "Your answer" : "Reason, if you reject";
  const text = h("input", { placeholder: label, "aria-label": label });
  const send = async (action, more) => {
    if (action === "answer" && !text.value.trim()) return text.focus();
    controls.disabled = true;
    try {
      const body = { id: asked.id, action, text: text.value, ...more };
      const { accepted } = await post(`${pathOf(session.id)}/answers`, body);
      if (!accepted) toast("Someone has answered that already.");
      answered();
    } catch (error) {
      controls.disabled = false;
      throw error;
    }
  };
  text.onkeydown = (key) => key.key !== "Enter" || key.isComposing || void send(isInput ? "answer" : "reject");
  const button = (spec, name, ...answer) => h(spec, { onclick: () => send(...answer) }, name);
  const always = button("button", "Always", "approve", { always: true });
  always.title = "Approve such calls for the rest of this session";
  const controls = h(
    "fieldset",
    isInput
      ? [text, button("button.primary", "Answer", "answer")]
      : [button("button.primary", "Approve", "approve"), always, text],
    button("button", "Reject", "reject"),
  );
  const values = () => argumentList(asked.arguments);
  return h(
    "section.card",
    { "aria-label": `${asked.name} waits for you` },
    h("h2", h("code", asked.name), isInput ? " asks" : " needs your approval"),
    asked.question && h(isInput ? "p" : "p.why", spelled(asked.question)),
    asked.preview ? [preview(asked.preview), fold(".quiet", "Arguments", values)] : values(),
    session.writable && controls,
  );
}

/** Makes `node` hold one child for each key. Those that stay keep their focus and typed text. */
export function sync(node, makers) {
  for (const child of [...node.children]) if (!makers.delete(child.dataset.key)) child.remove();
  for (const [key, make] of makers) node.appendChild(make()).dataset.key = key;
}

export const showCards = (node, session, answered) =>
  sync(node, new Map(session.pending.map((asked) => [asked.id, () => card(session, asked, answered)])));

export function inbox({ head, view, signal, changed }) {
  fill(head, h("h1", "Inbox"));
  const list = h(".column.inbox");
  fill(view, h(".scroll", list));
  const entry = (session, asked) => () =>
    h(
      "",
      h("p.from", h("a", { href: sessionLink(session.id) }, session.title || session.id), h("span", `${session.agent} · ${ago(session.updated)}`)),
      card(session, asked, changed),
    );
  const nothing = () => h(".empty", h("h2", "Nothing waits for you"), h("p", "Calls that need your approval show up here."));
  return serial(async () => {
    const sessions = await get("pending?limit=100", signal);
    const rows = sessions.flatMap((one) => one.pending.map((asked) => [`${one.id}\n${asked.id}`, entry(one, asked)]));
    sync(list, new Map(rows.length ? rows : [["", nothing]]));
  });
}
