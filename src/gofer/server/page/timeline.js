// Each run as a waterfall of its model calls and tool calls.

import { argumentList, brief, count, dateTime, dollars, empty, fold, h, iconButton, output, seconds, sessionLink, words } from "./dom.js";
import { link } from "./markdown.js";

const tokens = (usage) => usage && `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`;
const LABELS = { wait: "person", spent: "extra" };

/** `opened` holds the keys of the steps that are unfolded, across redraws. */
export function timeline({ session, runs }, fork, opened) {
  if (!runs.length) return empty("No run yet", h("p", "Each call shows up here with its time, tokens and cost."));
  return runs.map((run) => {
    const figures = [dateTime(run.start), seconds(run.duration), tokens(run.usage), dollars(run.cost)];
    return h(
      "section.run",
      h("h2", words("span.hint", run.prompt || "Run"), h("span.chip", { "data-state": run.status }, run.status)),
      h("p.totals", figures.map((text) => h("span", text))),
      run.steps.map((step) => row(step, run, session, fork, opened)),
    );
  });
}

function hintOf({ kind, outcome, input, output, background }) {
  const said = output.slice(0, 200);
  if (kind === "model") return [["failed", "interrupted"].includes(outcome) && outcome, input ? `→ ${input.join(", ")}` : said].filter(Boolean).join(": ");
  const about = outcome && outcome !== "completed" ? outcome.replace("_", " ") : input ? brief(input) : said;
  if (kind === "wait" && outcome && input?.question) return `${about}: ${input.question}`;
  return background ? `in the background · ${about}` : about;
}

/** What a row holds beyond its summary, with the exact figures. */
function details({ kind, input, output: text, start, duration, usage, citations }) {
  const exact = { started: dateTime(start), seconds: duration?.toFixed(3), ...usage };
  const facts = Object.entries(exact).filter(([, value]) => value).map(([name, value]) => `${name.replaceAll("_", " ")}: ${value}`);
  const sources = citations.map(({ url, title }) => h("p", link(url, words("bdi", title || url))));
  return [kind !== "model" && input && argumentList(input), output(text), sources, h("p.aside", facts.join(" · "))];
}

function row(step, run, session, fork, opened) {
  const share = (time) => `${Math.max(0, Math.min(100, (100 * time) / (run.duration || 1)))}%`;
  const bar = h("i");
  bar.style.left = `min(${share(step.start - run.start)}, 100% - 3px)`;
  bar.style.width = share(step.duration ?? run.start + run.duration - step.start);
  const name = step.kind === "model" ? step.name.replace(/^[^:]*:/, "") : step.name;
  const summary = [
    h("span.what", h("span.kind", LABELS[step.kind] ?? step.kind), h("code", name), words("span.hint", hintOf(step))),
    h("span.bar", bar),
    h("span.time", step.duration === null ? "open" : seconds(step.duration)),
    h("span.tokens", tokens(step.usage)),
    h("span.cost", step.usage && dollars(step.cost)),
  ];
  const node = fold(`.${step.kind}-step`, summary, () => details(step));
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
  const steps = step.steps.length && h(".nested", step.steps.map((each) => row(each, run, session, fork, opened)));
  return h(".step", node, h("span.forks", fork && iconButton("fork", "Fork from here", () => fork(step.seq))), steps, nested);
}
