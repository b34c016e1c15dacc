// A new chat, and a session with its two tabs.

import { follow, get, pathOf, post, remove } from "./api.js";
import { Cards } from "./cards.js";
import { Composer, Draft, focusComposer } from "./composer.js";
import { empty, fill, h, iconButton, serial, sessionLink, spelled, sync, words } from "./dom.js";
import { stickToEnd, stickToMatch } from "./scrolling.js";
import { timeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

const DOUBLE_CLICK_MS = 700;
let forkedAt = -Infinity; // shared by all views: a double click's second half may land in the fork

export function newChat(frame) {
  const { head, view, agents, me } = frame;
  const remembered = `gofer-agent:${me.user ?? ""}`;
  const usable = agents.filter((agent) => !agent.error);
  const chosen = usable.find((agent) => agent.name === localStorage.getItem(remembered)) ?? usable[0];
  const choice = ({ name, description, error }) =>
    h(
      "label.agent",
      h("input", { type: "radio", name: "agent", value: name, checked: name === chosen?.name, disabled: !!error }),
      h("strong", name),
      Object.assign(words("span", error ?? description), { title: error ?? description }),
    );
  const choices = h("fieldset.agents", { "aria-label": "Agent" }, agents.map(choice));
  choices.onchange = (change) => localStorage.setItem(remembered, change.target.value);
  // The label gives the focus to its radio button after this click.
  choices.onpointerup = () => void setTimeout(focusComposer);
  let session;
  const send = async (message) => {
    const agent = choices.querySelector(":checked")?.value;
    if (!agent) throw new Error("There is no agent to talk to.");
    if (session?.agent !== agent) session = await post("sessions", { agent });
    await post(`${pathOf(session.id)}/messages`, message);
    if (!frame.signal.aborted) location.hash = sessionLink(session.id);
    return session.id;
  };
  const welcome = h(".column.welcome", h("h2", "Who should do it?"), choices);
  fill(head, h("h1", "New chat"));
  fill(view, h(".scroll", welcome), h(".column.foot", new Composer(frame, "", send).node));
}

/** `place` is the rest of the address: nothing, "timeline", or "find", a position and a search. */
export async function sessionView(frame, id, place) {
  const view = new SessionView(frame, await get(pathOf(id), frame.signal), place);
  return () => view.poll();
}

class SessionView {
  #title = h("h1");
  #facts = h("span.hint");
  #status = h("span.chip", { role: "status" });
  #working = h(".working", h("i"), h("i"), h("i"));
  #grants = h(".grants");
  #runs = h(".runs");
  #stop = iconButton("stop", "Stop", () => (focusComposer(), post(`${this.#path}/cancel`)));
  #cards = new Cards(() => (focusComposer(), this.#refresh()));
  #openedSteps = new Set();
  #online = true;
  #painting;
  #frame;
  #state;
  #path;
  #transcript;

  constructor(frame, state, [tab, ...match]) {
    [this.#frame, this.#state, this.#path] = [frame, state, pathOf(state.id)];
    this.#transcript = tab !== "timeline" && new Transcript((...given) => this.#fork(...given), () => this.#retry());
    this.#drawHead(this.#transcript ? "" : "timeline");
    const column = this.#transcript ? h(".column", this.#transcript.node, this.#working) : h(".column.wide", this.#runs);
    column.append(this.#cards.node);
    column.classList.toggle("read-only", !(state.writable && state.may_write));
    const scroll = h(".scroll", column);
    fill(frame.view, scroll, h(".column.foot", this.#grants, this.#transcript && this.#foot(scroll)));
    if (tab === "find" && match[1]?.trim()) stickToMatch(scroll, column, frame.signal, Number(match[0]), match[1]);
    else if (this.#transcript) stickToEnd(scroll, column, frame.signal);
    this.#draw();
    this.#follow();
  }

  /** A file may change under a waiting call, and no event tells of that. */
  poll() {
    if (this.#state.pending.length) return this.#refresh();
  }

  #drawHead(tab) {
    const { id, parent, may_write } = this.#state;
    const link = (name, to) => h("a", { href: sessionLink(id, to), "aria-current": to === tab ? "page" : "false" }, name);
    const tabs = h("nav.tabs", { "aria-label": "View" }, link("Chat", ""), link("Timeline", "timeline"));
    const erase = !parent && may_write && iconButton("trash", "Delete session", () => this.#erase());
    fill(this.#frame.head, h(".title", this.#title, h("p", this.#facts, this.#status)), tabs, erase);
  }

  #foot(scroll) {
    const { id, parent, writable, may_write } = this.#state;
    if (parent) return h("p.note", "A sub-agent's session goes on through its parent.");
    if (!writable) return h("p.note", "This session was begun elsewhere. Here it can only be read.");
    if (!may_write) return h("p.note", "You cannot write in this session.");
    const send = async (message) => {
      await post(`${this.#path}/messages`, message);
      scroll.scrollTop = scroll.scrollHeight;
      return id;
    };
    return new Composer(this.#frame, id, send, this.#stop).node;
  }

  #draw() {
    const state = this.#state;
    document.title = `${state.title || "Session"} · gofer`;
    fill(this.#title, words("bdi", state.title || "Session"));
    const agent = this.#transcript.agent || state.agent;
    fill(this.#facts, [state.user !== this.#frame.me.user && state.user, agent, state.forked_from && `fork ${state.id.slice(-4)}`].filter(Boolean).join(" · "));
    const status = this.#online ? (this.#transcript && state.status === "done" && this.#transcript.shortfall) || state.status : "reconnecting";
    fill(this.#status, (this.#status.dataset.state = status));
    this.#working.hidden = state.status !== "running";
    this.#stop.hidden = !["running", "waiting"].includes(state.status);
    this.#cards.show([state]);
    sync(this.#grants, new Map(state.grants.map((grant) => [grant.rule, () => this.#grant(grant)])));
  }

  #grant({ rule, description, by }) {
    const { writable, may_write, may_answer } = this.#state;
    const revoke = writable && (may_write || may_answer) && h("button", { onclick: () => post(`${this.#path}/revoke`, { rule }) }, "Revoke");
    return h("p", { title: by ? `${rule}, granted by ${by}` : rule }, h("span", `Always allowed: ${spelled(description)}`), revoke);
  }

  #refresh = serial(async () => {
    const [before, { signal, changed }] = [this.#state.status, this.#frame];
    if (!this.#transcript) fill(this.#runs, timeline(await get(`${this.#path}/timeline`, signal), (at) => this.#fork(at), this.#openedSteps));
    this.#state = await get(this.#path, signal);
    this.#draw();
    if (this.#state.status !== before) changed();
  });

  async #follow() {
    const { signal, view } = this.#frame;
    const connected = (online) => {
      if (online && !this.#online) this.#refresh();
      this.#online = online;
      this.#draw();
    };
    try {
      await follow(this.#state.id, signal, (events) => this.#take(events), connected);
    } catch (error) {
      if (error.status === 401) throw error;
      if (!signal.aborted) fill(view, empty("That cannot be shown", h("p", error.message)));
    }
  }

  #take(events) {
    if (events.some((event) => event.seq || (!this.#transcript && event.event?.seq))) this.#refresh();
    if (!this.#transcript) return;
    for (const event of events) this.#transcript.take(event);
    cancelAnimationFrame(this.#painting);
    this.#painting = requestAnimationFrame(() => this.#transcript.paint());
  }

  async #retry() {
    focusComposer();
    const { accepted } = await post(`${this.#path}/resume`, { regenerate: true });
    if (!accepted) throw new Error("There is nothing left to do. Send a message instead.");
  }

  async #fork(at, text, media) {
    if (performance.now() - forkedAt < DOUBLE_CLICK_MS) return;
    forkedAt = Infinity;
    const copy = await post(`${this.#path}/fork`, { at }).finally(() => (forkedAt = performance.now()));
    if (text || media?.length) new Draft(this.#frame.me.user, copy.id).save(text, media);
    location.hash = sessionLink(copy.id);
  }

  async #erase() {
    if (!confirm("Delete this session for good?")) return;
    await remove(this.#path);
    location.hash = "#/";
  }
}
