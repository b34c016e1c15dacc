// A question to a person, as a card in a chat or in the inbox.

import { pathOf, post } from "./api.js";
import { argumentList, copyButton, dateTime, field, fill, fold, h, output, sessionLink, spelled, sync, toast, words } from "./dom.js";
import { answerForm, argumentsForm } from "./forms.js";
import { Prose } from "./markdown.js";

// Longer than a double click, so that its second half cannot answer a card that has moved under it.
const HOLD_MS = 700;
const holds = new WeakMap();

/** Makes the buttons in `node` ignore clicks for a moment. They keep their focus. */
function hold(node) {
  for (const button of node.querySelectorAll("fieldset button")) {
    button.ariaDisabled = "true";
    clearTimeout(holds.get(button));
    holds.set(button, setTimeout(() => (button.ariaDisabled = null), HOLD_MS));
  }
}

function preview(text) {
  const lines = spelled(text).replace(/\n$/, "").split("\n");
  const first = lines.findIndex((line) => /^@@ .* @@/.test(line));
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  const kind = (line, n) => (first < 0 ? "" : n < first ? ".file" : (kinds[line[0]] ?? ""));
  return h("pre.preview", { tabIndex: 0 }, lines.map((line, n) => h(`span${kind(line, n)}`, `${line}\n`)));
}

/** A fork asks again for what its original asked, and two approvals would do it twice. */
const forkNote = ({ forked_from }) => h("p.aside", "This session is a fork. ", h("a", { href: sessionLink(forked_from) }, "Its original"), " may have made the same call.");

class Card {
  #shown = h(".shown");
  #controls = h("fieldset");
  #warning = h("p.note.limit", { hidden: true }, "The file has changed since this preview was made. Reject the call, so that the agent looks again.");
  #problem = h("p.note.failed", { role: "alert", hidden: true });
  #session;
  #asked;
  #answered;
  #answeredAt = Infinity;
  #text;
  #form; // for the answer to a question with a schema

  constructor(session, asked, answered) {
    [this.#session, this.#asked, this.#answered] = [session, asked, answered];
    const isInput = asked.kind === "input";
    this.#text = field("input", isInput ? "Your answer" : "Reason, if you reject");
    this.#form = isInput && asked.schema && answerForm(asked.schema);
    (this.#form ? this.#form.node : this.#text).onkeydown = (press) => {
      if (press.key !== "Enter" || press.isComposing || !press.target.matches("input") || !press.target.value.trim()) return;
      if (isInput) this.#attempt(() => this.#answer());
      else this.#send("reject");
    };
    const whose = session.may_answer ? "your " : "";
    const title = this.#isPlan ? `A plan needs ${whose}approval` : [h("code", asked.name), isInput ? " asks" : ` needs ${whose}approval`];
    this.node = h(
      "section.card",
      { "aria-label": `${asked.name} waits for you` },
      h("h2", title, asked.agent && h("span.chip", `sub-agent ${asked.agent}`)),
      asked.question && words(isInput ? "p" : "p.why", spelled(asked.question)),
      this.#warning,
      session.forked_from && !isInput && forkNote(session),
      this.#shown,
      asked.expires && h("p.aside", `Waits until ${dateTime(asked.expires)}.`),
      this.#problem,
      this.#controls,
    );
    this.#showCall();
  }

  get #isPlan() {
    return this.#asked.name === "propose_plan" && !!this.#asked.preview;
  }

  /** Takes in the session's latest state. True if the card has changed its size. */
  update(session) {
    const [was, outdated] = [!this.#warning.hidden, session.outdated.includes(this.#asked.id)];
    this.#warning.hidden = !outdated;
    if (session.seq < this.#answeredAt) return was !== outdated;
    this.#answeredAt = Infinity; // the same question has been asked again
    this.#controls.disabled = false;
    return true;
  }

  #button(spec, label, action) {
    return h(spec, { onclick: (click) => click.currentTarget.ariaDisabled || this.#attempt(action) }, label);
  }

  async #attempt(action) {
    this.#problem.hidden = true;
    try {
      await action();
    } catch (error) {
      if (error.status === 401) throw error;
      fill(this.#problem, error.message).hidden = false;
    }
    this.#holdAll();
  }

  #holdAll() {
    hold(this.node.closest(".cards") ?? this.node);
  }

  #showCall() {
    const asked = this.#asked;
    const values = () => argumentList(asked.arguments);
    if (this.#isPlan) fill(this.#shown, h(".plan", new Prose().show(spelled(asked.preview)).node), fold(".quiet", "As written", values));
    else fill(this.#shown, asked.preview ? [preview(asked.preview), fold(".quiet", "Arguments", values)] : values());
    if (asked.schema) this.#shown.append(fold(".quiet", "The answer's schema", () => output(JSON.stringify(asked.schema, null, 2))));
    fill(this.#controls, this.#session.writable && this.#session.may_answer ? this.#choices() : this.#whyNot());
  }

  #whyNot() {
    const { command, writable } = this.#session;
    if (command) return h("p.command", "Answer it in a terminal:", h("code", command), copyButton(() => command));
    return h("p.aside", writable ? "Someone else must answer this." : "It can be answered only where it began.");
  }

  #choices() {
    const reject = this.#button("button", "Reject", () => this.#send("reject"));
    if (this.#asked.kind === "input") {
      return [this.#form ? this.#form.node : this.#text, this.#button("button.primary", "Answer", () => this.#answer()), reject];
    }
    const approving = (action) => () => {
      if (this.#text.value.trim()) throw new Error("What you typed goes only with Reject. Clear it to approve, or use Edit to change the call.");
      return action();
    };
    return [
      this.#button("button.primary", "Approve", approving(() => this.#send("approve"))),
      this.#asked.grants?.length && this.#button("button", "Always", approving(() => this.#showGrants())),
      Object.keys(this.#asked.arguments).length && this.#button("button", "Edit", () => this.#showEditor()),
      this.#text,
      reject,
    ];
  }

  #answer() {
    const text = this.#form ? this.#form.read() : this.#text.value;
    return text?.trim() ? this.#send("answer", { text }) : this.#controls.querySelector("input, select").focus();
  }

  #showGrants() {
    const meanings = this.#session.grant_descriptions;
    const offer = (rule) => this.#button("button.grant", [h("span", spelled(meanings[rule] ?? rule)), h("code", spelled(rule))], () => this.#send("approve", { always: rule }));
    const intro = h("p.aside", "Approve this call and, until you revoke it in this session, allow:");
    fill(this.#controls, intro, this.#asked.grants.map(offer), this.#button("button", "Back", () => this.#showCall()));
    this.#controls.querySelector("button").focus();
  }

  #showEditor() {
    const { node, read } = argumentsForm(this.#asked.arguments);
    const approve = this.#button("button.primary", "Approve as edited", () => this.#send("approve", { arguments: read() }));
    const reason = this.#text.value.trim();
    fill(this.#shown, node, reason && h("p.aside", "Only the arguments are sent, not your note: ", words("bdi", reason)));
    fill(this.#controls, approve, this.#button("button", "Back", () => this.#showCall()));
    node.querySelector("textarea").focus();
  }

  #send(action, more) {
    return this.#attempt(async () => {
      this.#holdAll();
      this.#controls.disabled = true;
      const body = { id: this.#asked.id, action, text: action === "approve" ? "" : this.#text.value, ...more };
      const receipt = await post(`${pathOf(this.#session.id)}/answers`, body).catch((error) => {
        this.#controls.disabled = false;
        throw error;
      });
      if (!receipt.accepted) toast("Someone has answered that already.");
      this.#answeredAt = receipt.session.seq;
      this.#answered();
    });
  }
}

/** A list of cards. Whenever one may have moved, none takes a click for a moment. */
export class Cards {
  node = h(".cards");
  #cards = new Map();
  #answered;
  #heading;

  constructor(answered, heading = () => null) {
    [this.#answered, this.#heading] = [answered, heading];
  }

  show(sessions) {
    const [before, makers] = [this.#cards, new Map()];
    let moved = false;
    this.#cards = new Map();
    for (const session of sessions) {
      for (const asked of session.pending) {
        const key = `${session.id}\n${asked.id}\n${asked.question}\n${asked.preview}`;
        const card = before.get(key) ?? new Card(session, asked, this.#answered);
        if (!before.has(key)) hold(card.node);
        moved = card.update(session) || moved;
        this.#cards.set(key, card);
        makers.set(key, () => h("", this.#heading(session), card.node));
      }
    }
    sync(this.node, makers);
    // A chat sticks to its end, so there a new card moves the others too.
    const grew = this.#cards.size > before.size && !this.node.closest(".inbox");
    if (moved || grew || [...before.keys()].some((key) => !this.#cards.has(key))) hold(this.node);
  }

  hold() {
    hold(this.node);
  }
}
