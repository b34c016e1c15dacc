// A session's events as a conversation.

import { argumentList, brief, copyButton, fill, fold, h, iconButton, output, seconds, sessionLink } from "./dom.js";
import { markdown, redraw } from "./markdown.js";

const MAX_PROGRESS = 4000;
const parts = (message, type) => message.parts.filter((part) => part.type === type);
const textOf = (message, type = "text") => parts(message, type).map((part) => part.text).join("");
const thinking = (text) => fold(".quiet", "Thinking", () => h("p.thought", text()));

/** Only bytes from the log are shown: a URL would tell its owner who is reading. */
const attachment = ({ media_type, data, name }) =>
  data && /^image\/(png|jpeg|gif|webp)$/.test(media_type)
    ? h("img", { src: `data:${media_type};base64,${data}`, alt: name ?? "Image" })
    : h("span.chip", name || media_type);

export class Transcript {
  #log = [];
  #stored = h(".turns");
  #text = h(".prose");
  #thought = h("");
  #partial = { text: "", thinking: "" };
  #tools = new Map();
  #fork;
  node = h(".transcript", { role: "log", "aria-label": "Conversation" }, this.#stored, h(".reply.live", { "aria-hidden": true }, this.#thought, this.#text));

  /** `fork(at, draft)` is called for a copy of the session up to an event. */
  constructor(fork) {
    this.#fork = fork;
  }

  take(event) {
    if (event.seq) this.#log.push(event);
    if (["model_replied", "reply_discarded", "run_ended"].includes(event.type)) this.#partial = { text: "", thinking: "" };
    if (event.type === "text_delta") this.#partial.text += event.text;
    else if (event.type === "thinking_delta") this.#partial.thinking += event.text;
    else if (event.type === "rewound") this.#replay();
    else this.#show(event);
  }

  /** Draws the reply that is being written. */
  paint() {
    redraw(this.#text, this.#partial.text);
    if (!this.#partial.thinking) fill(this.#thought);
    else (this.#thought.firstChild ?? this.#thought.appendChild(thinking(() => this.#partial.thinking))).redraw();
  }

  #replay() {
    const kept = [];
    for (let at = this.#log.length; at > 0; ) {
      const event = this.#log[at - 1];
      at = event.type === "rewound" ? Math.min(event.to, at - 1) : at - 1;
      if (event.type !== "rewound") kept.push(event);
    }
    fill(this.#stored);
    this.#tools.clear();
    for (const event of kept.reverse()) this.#show(event);
  }

  #show(event) {
    const tool = this.#tools.get(event.call_id);
    switch (event.type) {
      case "user_message":
        return this.#said(event.message, iconButton("edit", "Edit in a fork", () => this.#fork(event.seq - 1, textOf(event.message))));
      case "model_replied":
        this.#replied(event.message, iconButton("fork", "Fork from here", () => this.#fork(event.seq)));
        return parts(event.message, "tool_call").forEach((call) => this.#call(call));
      case "tool_started":
        return tool?.update({ state: "running", values: event.arguments });
      case "call_waiting":
        return tool?.update({ state: "waiting" });
      case "tool_ended":
        return tool?.update({ state: event.outcome, end: event, progress: "" });
      case "tool_output_delta":
        return tool?.update({ progress: (tool.progress + event.text).slice(-MAX_PROGRESS) });
      case "subagent_event":
        if (event.event.type !== "tool_started") return;
        return tool?.update({ progress: `${event.event.name} ${brief(event.event.arguments)}` });
      case "call_answered":
        return this.#note(`${event.approved ? (event.text && event.id.endsWith("?") ? "Answered" : "Approved") : "Rejected"}${event.by ? ` by ${event.by}` : ""}${event.text ? `: ${event.text}` : ""}`);
      case "feedback":
        return this.#stored.append(fold(".quiet", `Note from ${event.source || "an extension"}`, () => h("p.thought", event.text)));
      case "compacted":
        if (event.seen) return this.#note("The earlier conversation was summarised for the model.");
        return event.history.forEach((message) => (message.role === "user" ? this.#said(message) : this.#replied(message)));
      case "run_ended":
        if (event.output !== undefined && !event.text) this.#stored.append(output(JSON.stringify(event.output, null, 2)));
        if (!["done", "waiting"].includes(event.status)) this.#note(event.reason || "Stopped.", `.${event.status}`);
        return;
      case "session_started":
        if (event.parent) this.#note(h("a", { href: sessionLink(event.parent) }, "A sub-agent. Open its parent"));
        if (event.forked_from) this.#note(h("a", { href: sessionLink(event.forked_from) }, "A fork. Open the original"));
    }
  }

  #note(content, kind = "") {
    const note = h(`p.note${kind}`, content);
    // A fork repeats the end of the run that it was cut at.
    if (!kind || !note.isEqualNode(this.#stored.lastChild)) this.#stored.append(note);
  }

  #said(message, action) {
    const bubble = h(".bubble", textOf(message), parts(message, "media").map(attachment));
    this.#stored.append(h(".said", h(".actions.forks", action), bubble));
  }

  #replied(message, action) {
    const [text, thought] = [textOf(message), textOf(message, "thinking")];
    const isFinal = !parts(message, "tool_call").length;
    const actions = isFinal && h(".actions", copyButton(text), h("span.forks", action));
    if (text || thought) this.#stored.append(h(".reply", thought && thinking(() => thought), h(".prose", markdown(text)), actions));
  }

  #call({ id, name, arguments: values }) {
    const [hint, status, live] = [h("span.hint"), h("span.state"), h("pre.progress")];
    const tool = { state: "queued", values, progress: "" };
    const body = () => [argumentList(tool.values), output(tool.end?.text), (tool.end?.media ?? []).map(attachment)];
    const node = fold(".tool", [h("i.dot"), h("code", name), hint, status], body);
    tool.update = (changes) => {
      Object.assign(tool, changes);
      node.dataset.state = tool.state;
      fill(hint, brief(tool.values));
      fill(status, tool.state === "completed" ? seconds(tool.end.duration ?? 0) : tool.state.replace("_", " "));
      fill(live, tool.progress.trimEnd().split("\n").slice(-6).join("\n"));
      node.redraw();
    };
    tool.update({});
    this.#tools.set(id, tool);
    this.#stored.append(node, live);
  }
}
