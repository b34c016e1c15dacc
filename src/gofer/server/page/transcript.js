// A session's events as a conversation.

import { CallRow } from "./calls.js";
import { brief, copyButton, dateTime, fill, fold, h, iconButton, output, seconds, sessionLink, spelled, words } from "./dom.js";
import { Prose, link } from "./markdown.js";
import { attachment } from "./media.js";

const CHUNK = 16; // entries in a group, which the browser skips while it is out of view
const NO_MODEL = "gofer"; // the origin of a workflow's replies
const parts = (message, type) => message.parts.filter((part) => part.type === type);
const textOf = (message, type = "text") => parts(message, type).map((part) => part.text).join("");
const thinking = (text) => fold(".quiet", "Thinking", () => words("p.thought", text()));
const json = (value) => output(JSON.stringify(value, null, 2));
const SHORTFALLS = { refused: "The model refused to answer, or its vendor filtered the answer.", "no answer": "The model said nothing." };

function sources({ citations = [] }) {
  return citations.length && h(".sources", "Sources", h("ol", citations.map(({ url, title }) => h("li", link(url, words("bdi", title || url))))));
}

function waitsFor({ pending, until, signals = {} }) {
  const names = Object.keys(signals).join(" or ");
  if (pending.length || !(names || until)) return "";
  return [names ? `waits for ${names}` : "sleeps", until && `until ${dateTime(until)}`].filter(Boolean).join(" ");
}

/** The events that no rewind has taken back. */
function withoutRewound(log) {
  const kept = [];
  for (let at = log.length; at > 0; ) {
    const event = log[at - 1];
    at = event.type === "rewound" ? Math.min(event.to, at - 1) : at - 1;
    if (event.type !== "rewound") kept.push(event);
  }
  return kept.reverse();
}

export class Transcript {
  #log = [];
  #stored = h(".turns");
  #live = h(".reply.live", { "aria-busy": true });
  #retrying = h("p.note.limit", { hidden: true });
  #queue = h(".queue"); // messages that the model has not seen, since it was busy when they came
  #partial;
  #calls = new Map();
  #open = new Set(); // the calls that the next reply waits for
  #running = new Set();
  #asked = new Map();
  #busy = false;
  #background = false; // the run goes on only for a background call, so the model is free
  #reply;
  #ending;
  #countdown;
  #fork;
  #retry;
  node = h(".transcript", { role: "log", "aria-label": "Conversation" }, this.#stored, this.#live, this.#retrying, this.#queue);
  /** Why the last run, though done, gave no answer. */
  shortfall = "";
  /** The agent that the conversation was last handed to, if any. */
  agent = "";

  /** `fork(at, text, media)` copies the session up to an event. `retry()` goes on after an end that was no answer. */
  constructor(fork, retry) {
    [this.#fork, this.#retry] = [fork, retry];
    this.#dropPartial();
  }

  take(event) {
    if (event.seq) this.#log.push(event);
    if (["text_delta", "thinking_delta", "model_replied", "run_ended"].includes(event.type)) this.#retrying.hidden = true;
    if (event.type === "text_delta") this.#partial.text += event.text;
    else if (event.type === "thinking_delta") this.#partial.thinking += event.text;
    else if (event.type === "output_delta") this.#partial.output = event.output;
    else if (event.type === "model_retrying") this.#countDown(event);
    else if (event.type === "rewound") this.#replay();
    else this.#show(event);
    if (["model_replied", "reply_discarded", "run_ended"].includes(event.type)) this.#dropPartial();
  }

  /** Draws the reply that is being written. */
  paint() {
    const partial = this.#partial;
    partial.prose.show(partial.output === undefined ? partial.text : "", { growing: true });
    fill(partial.data, partial.output !== undefined && json(partial.output));
    if (partial.thinking) (partial.thought.firstChild ?? partial.thought.appendChild(thinking(() => partial.thinking))).redraw();
  }

  #dropPartial() {
    this.#partial = { text: "", thinking: "", prose: new Prose(), thought: h(""), data: h("") };
    fill(this.#live, this.#partial.thought, this.#partial.prose.node, this.#partial.data);
  }

  #countDown({ reason, seconds: wait }) {
    const due = Date.now() + 1000 * wait;
    const tick = () => {
      const left = Math.ceil((due - Date.now()) / 1000);
      fill(this.#retrying, `${reason}\nTrying again ${left > 0 ? `in ${seconds(left).replace(".0", "")}` : "now"}…`);
      if (left > 0 && !this.#retrying.hidden) this.#countdown = setTimeout(tick, 1000);
    };
    clearTimeout(this.#countdown);
    this.#retrying.hidden = false;
    tick();
  }

  #replay() {
    for (const node of [this.#stored, this.#queue]) fill(node);
    for (const known of [this.#calls, this.#open, this.#running]) known.clear();
    [this.#busy, this.#background, this.#ending, this.agent] = [false, false, null, ""];
    for (const event of withoutRewound(this.#log)) this.#show(event);
  }

  #show(event) {
    if (event.call_id) return this.#showCall(event);
    switch (event.type) {
      case "user_message":
        return this.#showMessage(event);
      case "run_started":
        return this.#begin();
      case "model_replied":
        return this.#showReply(event);
      case "run_ended":
        return this.#showEnd(event);
      case "call_answered":
        return this.#showVerdict(event);
      case "grant_revoked":
        return this.#note(`Revoked ${spelled(event.rule)}${event.by ? ` by ${event.by}` : ""}`);
      case "input_checked":
        return this.#note(event.message ? "A guardrail changed the message before the model read it." : `A guardrail blocked the message. ${event.reason ?? ""}`);
      case "handed_off":
        this.agent = event.agent;
        return this.#note(`Handed over to ${event.agent}`);
      case "signal_received":
        return this.#add(fold(".quiet", `Signal ${event.name}`, () => json(event.value ?? null)));
      case "feedback":
        return this.#add(fold(".quiet", `Note from ${event.source || "an extension"}`, () => words("p.thought", event.text)));
      case "compacted":
        if (event.seen) return this.#note("The earlier conversation was summarised for the model.");
        return event.history.forEach((message) => this.#add(message.role === "user" ? this.#said(message) : this.#replied(message)));
      case "session_started":
        if (event.parent) this.#note(h("a", { href: sessionLink(event.parent) }, "A sub-agent. Open its parent"));
        if (event.forked_from) this.#note(h("a", { href: sessionLink(event.forked_from) }, "A fork. Open the original"));
    }
  }

  #showCall(event) {
    if (event.type === "tool_started" && !this.#calls.has(event.call_id)) this.#addCall(event.call_id, event, event.parent);
    const call = this.#calls.get(event.call_id);
    if (["tool_started", "call_restarted"].includes(event.type)) this.#running.add(call);
    if (["call_waiting", "tool_ended"].includes(event.type)) this.#running.delete(call);
    switch (event.type) {
      case "tool_started":
        return call.update({ state: "running", values: event.arguments });
      case "call_restarted":
        return call?.update({ state: "running" });
      case "call_waiting":
        for (const asked of event.pending) this.#asked.set(asked.id, asked);
        return call?.update({ state: "waiting", detail: waitsFor(event) });
      case "call_backgrounded":
        call?.update({ background: true });
        return this.#close(event.call_id);
      case "tool_ended":
        call?.update({ state: event.outcome, end: event, progress: "" });
        return this.#close(event.call_id);
      case "tool_output_delta":
        return call?.addProgress(event.text);
      case "subagent_event":
        if (event.event.type === "tool_started") call?.update({ progress: `${event.event.name} ${brief(event.event.arguments)}` });
    }
  }

  #addCall(id, { name, arguments: values }, parent) {
    const call = new CallRow(name, values);
    if (this.#calls.has(parent)) this.#calls.get(parent).steps.append(call.node);
    else this.#add(call.node);
    this.#calls.set(id, call);
  }

  #close(id) {
    if (this.#open.delete(id) && !this.#open.size) this.#takeQueued();
  }

  #begin() {
    this.#ending?.querySelector("button")?.remove();
    [this.#busy, this.#ending, this.shortfall] = [!this.#background, null, ""];
  }

  #showMessage({ message, seq }) {
    const media = parts(message, "media").filter(({ data }) => data).map(({ media_type, data, name }) => ({ media_type, data, name }));
    const node = this.#said(message, iconButton("edit", "Edit in a fork", () => this.#fork(seq - 1, textOf(message), media)));
    node.dataset.seq = seq;
    const wasBusy = this.#busy;
    this.#busy ||= this.#background;
    if (!wasBusy) return this.#add(node);
    node.firstChild.after(h("span.chip.queued", "queued"));
    this.#queue.append(node);
  }

  /** Moves the messages up to position `seen` into the conversation. */
  #takeQueued(seen = Infinity) {
    for (const node of [...this.#queue.children].filter((node) => node.dataset.seq <= seen)) {
      node.querySelector(".queued").remove();
      this.#add(node);
    }
  }

  #showReply(event) {
    const { message, seq, seen, interrupted } = event;
    const node = this.#replied(message, iconButton("fork", "Fork from here", () => this.#fork(seq)), this.#partial.prose);
    this.#dropPartial(); // its text is now the stored reply's
    this.#takeQueued(seen);
    this.#reply = event;
    if (node) this.#add(node).dataset.seq = seq;
    if (interrupted) node?.querySelector(".prose").after(h("p.aside", "Stopped in mid-answer"));
    for (const call of parts(message, "tool_call")) {
      this.#addCall(call.id, call);
      this.#open.add(call.id);
    }
    if (!this.#open.size) this.#takeQueued();
  }

  #showEnd({ status, reason, text, output: value, until, background = false }) {
    const reply = this.#reply;
    [this.#busy, this.#background] = [false, background];
    if (!background) this.#cutRunning();
    if (status === "waiting") return this.#takeQueued();
    if (value !== undefined && !text) this.#add(json(value));
    this.#reply = null;
    if (status !== "done") {
      const said = (reason || "Stopped.") + (until ? `\nIt is tried again at ${dateTime(until)}.` : "");
      this.#end(said, status);
    } else if (reason === "refusal" || (reply && reply.message.origin !== NO_MODEL && !text?.trim() && value === undefined)) {
      this.shortfall = reason === "refusal" ? "refused" : "no answer";
      this.#end(SHORTFALLS[this.shortfall], "limit");
    }
    this.#takeQueued();
  }

  /** A call that was under way where a session was forked has no end in the fork's log. */
  #cutRunning() {
    for (const call of this.#running) call?.update({ state: "cut", progress: "" });
    this.#running.clear();
  }

  #end(text, kind) {
    const button = h("button.forks", "Retry");
    button.onclick = () => {
      button.disabled = true;
      return this.#retry().catch((error) => ((button.disabled = false), Promise.reject(error)));
    };
    // A fork repeats the end of the run that it was cut at.
    if (!this.#ending) this.#ending = this.#add(h(`p.note.ending.${kind}`, words("span", text), button));
  }

  #showVerdict({ id, approved, text, by, arguments: edited, always, grant }) {
    const asked = this.#asked.get(id) ?? { name: "the call", arguments: {} };
    const verb = !approved ? "Rejected" : asked.kind === "input" ? "Answered" : "Approved";
    const values = asked.kind === "input" ? [asked.question] : (edited ?? asked.arguments);
    const about = Object.keys(values).length && words("bdi", spelled(brief(values)).slice(0, 60));
    const notes = [asked.agent && ` of ${asked.agent}`, edited && " as edited", (always || grant) && `, and from now on ${spelled(grant ?? "such calls")}`, by && ` by ${by}`];
    this.#note([`${verb} `, h("code", asked.name), about && " ", about, ...notes, text && (asked.kind === "input" ? " → " : ": "), text && words("bdi", text)]);
  }

  #add(node) {
    if (!node) return;
    const last = this.#stored.lastChild;
    return (last?.childElementCount < CHUNK ? last : this.#stored.appendChild(h(".chunk"))).appendChild(node);
  }

  #note(content) {
    this.#add(h("p.note", content));
  }

  #said(message, action) {
    const bubble = words(".bubble", textOf(message));
    bubble.append(...parts(message, "media").map(attachment));
    return h(".said", h(".actions.forks", action), bubble);
  }

  #replied(message, action, prose = new Prose()) {
    const [text, thought] = [textOf(message), textOf(message, "thinking")];
    const actions = text && !parts(message, "tool_call").length && h(".actions", copyButton(() => text), h("span.forks", action));
    if (text || thought) return h(".reply", thought && thinking(() => thought), prose.show(text).node, sources(message), actions);
  }
}
