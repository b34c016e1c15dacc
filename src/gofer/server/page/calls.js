// A tool call in a conversation, with the steps that it makes.

import { argumentList, brief, directionOf, fill, fold, h, output, seconds } from "./dom.js";
import { attachment } from "./media.js";

const MAX_PROGRESS = 4000;

export class CallRow {
  #hint = h("span.hint");
  #status = h("span.state");
  #live = h("pre.progress");
  #call = { state: "queued", progress: "", detail: "" };
  #details;
  steps = h(".steps");

  constructor(name, values) {
    const body = () => [argumentList(this.#call.values), output(this.#call.end?.text), (this.#call.end?.media ?? []).map(attachment)];
    this.#details = fold(".tool", [h("i.dot"), h("code", name), this.#hint, this.#status], body);
    this.node = h(".call", this.#details, this.#live, this.steps);
    this.update({ values });
  }

  addProgress(text) {
    this.update({ progress: (this.#call.progress + text).slice(-MAX_PROGRESS) });
  }

  /** `detail` is shown in place of the state's name. */
  update(changes) {
    const { state, values, end, progress, detail, background } = Object.assign(this.#call, changes.state && { detail: "" }, changes);
    this.#details.dataset.state = state;
    fill(this.#hint, Object.keys(values).length && brief(values)).dir = directionOf(this.#hint.textContent);
    const status = detail || (state === "completed" ? seconds(end.duration ?? 0) : state.replace("_", " "));
    fill(this.#status, status, background && !end && " in the background");
    fill(this.#live, progress.trimEnd().split("\n").slice(-6).join("\n"));
    this.#details.redraw();
  }
}
