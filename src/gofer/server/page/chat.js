// A new chat, and a session with its two tabs.

import { follow, get, pathOf, post, remove } from "./api.js";
import { fill, h, icon, iconButton, serial, sessionLink } from "./dom.js";
import { showCards } from "./pending.js";
import { timeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

const draftOf = (id) => `gofer-draft:${id}`;
const hasKeyboard = () => matchMedia("(pointer: fine)").matches;

/** `send(text, key)` stores a message. The draft outlives a reload, and a failed send. */
function composer(id, send, extra) {
  const box = h("textarea", { rows: 1, placeholder: "Write a message", "aria-label": "Message" });
  const button = h("button.icon.primary", { title: "Send", "aria-label": "Send" }, icon("send"));
  const form = h("form.composer", box, extra, button);
  let key;
  const edited = () => {
    // Sending the same draft again, after a lost response, must not store it twice.
    key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    button.disabled = !box.value.trim();
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
    if (box.value) sessionStorage.setItem(draftOf(id), box.value);
    else sessionStorage.removeItem(draftOf(id));
  };
  box.value = sessionStorage.getItem(draftOf(id)) ?? "";
  box.oninput = edited;
  box.onkeydown = (press) => {
    if (press.key !== "Enter" || press.shiftKey || press.isComposing || !hasKeyboard()) return;
    press.preventDefault();
    form.requestSubmit();
  };
  let sending = false;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const text = box.value;
    if (sending || !text.trim()) return;
    sending = true;
    await send(text, key).finally(() => (sending = false));
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    edited();
  };
  queueMicrotask(() => {
    edited();
    if (hasKeyboard()) box.focus();
  });
  return form;
}

export function newChat({ head, view, agents }) {
  fill(head, h("h1", "New chat"));
  const usable = agents.filter((agent) => !agent.error);
  const chosen = usable.find((agent) => agent.name === localStorage.getItem("gofer-agent")) ?? usable[0];
  const choice = ({ name, description, error }) =>
    h(
      "label.agent",
      h("input", { type: "radio", name: "agent", value: name, checked: name === chosen?.name, disabled: !!error }),
      h("strong", name),
      h("span", { title: error ?? description }, error ?? description),
    );
  const choices = h("fieldset.agents", { "aria-label": "Agent" }, agents.map(choice));
  let session;
  const send = async (text, key) => {
    const agent = choices.querySelector(":checked")?.value;
    if (!agent) throw new Error("There is no agent to talk to.");
    localStorage.setItem("gofer-agent", agent);
    if (session?.agent !== agent) session = await post("sessions", { agent });
    await post(`${pathOf(session.id)}/messages`, { text, key });
    location.hash = sessionLink(session.id);
  };
  const welcome = h(".column.welcome", h("h2", "Who should do it?"), choices);
  fill(view, h(".scroll", welcome), h(".column.foot", composer("", send)));
}

export async function sessionView({ head, view, signal, changed }, id, tab) {
  const path = pathOf(id);
  let state = await get(path, signal);
  const fork = async (at, draft) => {
    const copy = await post(`${path}/fork`, { at });
    if (draft) sessionStorage.setItem(draftOf(copy.id), draft);
    location.hash = sessionLink(copy.id);
  };
  const erase = async () => {
    if (!confirm("Delete this session for good?")) return;
    await remove(path);
    location.hash = "#/";
  };
  const [title, status, cards, steps] = [h("h1"), h("span.chip", { role: "status" }), h(".cards"), h(".runs")];
  const link = (name, to) => h("a", { href: sessionLink(id, to), "aria-current": to === tab ? "page" : "false" }, name);
  const tabs = h("nav.tabs", { "aria-label": "View" }, link("Chat", ""), link("Timeline", "timeline"));
  fill(head, h(".title", title, h("p", h("span.hint", state.agent), status)), tabs, !state.parent && iconButton("trash", "Delete session", erase));

  const transcript = !tab && new Transcript(fork);
  const working = h(".working", h("i"), h("i"), h("i"));
  const column = transcript ? h(".column", transcript.node, working, cards) : h(".column.wide", steps, cards);
  column.classList.toggle("read-only", !state.writable);
  const scroll = h(".scroll", column);
  const stop = iconButton("stop", "Stop", () => post(`${path}/cancel`));
  const send = async (text, key) => {
    await post(`${path}/messages`, { text, key });
    scroll.scrollTop = scroll.scrollHeight;
  };
  const why = state.parent ? "A sub-agent's session goes on through its parent." : "This session was begun elsewhere. Here it can only be read.";
  fill(view, scroll, transcript && h(".column.foot", state.writable ? composer(id, send, stop) : h("p.note", why)));
  if (transcript) stickToEnd(scroll, column, signal);

  const opened = new Set();
  let online = true;
  const draw = () => {
    document.title = `${state.title || "Session"} · gofer`;
    fill(title, state.title || "Session");
    fill(status, (status.dataset.state = online ? state.status : "reconnecting"));
    working.hidden = state.status !== "running";
    stop.hidden = !["running", "waiting"].includes(state.status);
    showCards(cards, state, () => hasKeyboard() && view.querySelector("textarea")?.focus());
  };
  const refresh = serial(async () => {
    const before = state.status;
    if (!transcript) fill(steps, timeline(await get(`${path}/timeline`, signal), fork, opened));
    state = await get(path, signal);
    draw();
    if (state.status !== before) changed();
  });
  let frame;
  const take = (events) => {
    if (events.some((event) => event.seq || (!transcript && event.event?.seq))) refresh();
    if (!transcript) return;
    for (const event of events) transcript.take(event);
    cancelAnimationFrame(frame);
    // A stored reply replaces its partial text in the same frame.
    frame = requestAnimationFrame(() => transcript.paint());
  };
  draw();
  await follow(id, signal, take, (connected) => {
    online = connected;
    draw();
  });
}

/** Keeps the end in view as the content grows, unless the reader has scrolled up. */
function stickToEnd(scroll, content, signal) {
  let [sticks, last] = [true, 0];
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
