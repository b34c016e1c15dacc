// Each run as a waterfall of its model calls and tool calls.

import { argumentList, brief, fold, h, iconButton, output, seconds, sessionLink } from "./dom.js";

const count = (value = 0) => value.toLocaleString("en", value >= 1e4 ? { notation: "compact" } : {});
const tokens = (usage) => usage && `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`;
const dollars = (cost) => (cost === null ? "no price" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`);
const LABELS = { model: "model", tool: "tool", wait: "person", spent: "extra" };

/** `opened` holds the keys of the steps that are unfolded, across redraws. */
export function timeline({ session, runs }, fork, opened) {
  if (!runs.length) return h(".empty", h("h2", "No run yet"), h("p", "Each call shows up here with its time, tokens and cost."));
  return runs.map((run) => {
    const figures = [seconds(run.duration), tokens(run.usage), dollars(run.cost)];
    return h(
      "section.run",
      h("h2", h("span.hint", run.prompt || "Run"), h("span.chip", { "data-state": run.status }, run.status)),
      h("p.totals", figures.map((text) => h("span", text))),
      run.steps.map((step) => row(step, run, session, fork, opened)),
    );
  });
}

function row(step, run, session, fork, opened) {
  const share = (time) => `${Math.max(0, Math.min(100, (100 * time) / (run.duration || 1)))}%`;
  const bar = h("i");
  bar.style.left = `min(${share(step.start - run.start)}, 100% - 3px)`;
  bar.style.width = share(step.duration ?? run.start + run.duration - step.start);
  const isModel = step.kind === "model";
  const outcome = !isModel && step.outcome !== "completed" && step.outcome.replace("_", " ");
  const hint = outcome || (isModel && step.input ? `→ ${step.input.join(", ")}` : isModel ? step.output.slice(0, 200) : brief(step.input));
  const summary = [
    h("span.what", h("span.kind", LABELS[step.kind]), h("code", isModel ? step.name.replace(/^[^:]*:/, "") : step.name), h("span.hint", hint)),
    h("span.bar", bar),
    h("span.time", step.duration === null ? "open" : seconds(step.duration)),
    h("span.tokens", tokens(step.usage)),
    h("span.cost", step.usage && dollars(step.cost)),
  ];
  const cached = step.usage?.cached_tokens && h("p.thought", `${count(step.usage.cached_tokens)} of the input tokens were cached.`);
  const body = () => [!isModel && step.input && argumentList(step.input), output(step.output || (isModel && hint)), cached];
  const node = fold(`.${step.kind}-step`, summary, body);
  const key = `${session} ${step.kind} ${step.name} ${step.start}`;
  node.dataset.state = step.outcome;
  node.open = opened.has(key);
  node.addEventListener("toggle", () => (node.open ? opened.add(key) : opened.delete(key)));
  const nested = step.subagents.map((child) =>
    h(
      ".nested",
      h("a", { href: sessionLink(child.session) }, `Sub-agent ${child.agent}`),
      child.runs.map((inner) => inner.steps.map((each) => row(each, run, child.session, null, opened))),
    ),
  );
  return h(".step", node, h("span.forks", fork && iconButton("fork", "Fork from here", () => fork(step.seq))), nested);
}
