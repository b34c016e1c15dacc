// Tokens and cost, by day and by agent.

import { get } from "./api.js";
import { count, dollars, empty, fill, h } from "./dom.js";

const DAYS = 30;

function total(rows) {
  const sum = (value) => rows.reduce((sum, row) => sum + (value(row) ?? 0), 0);
  const unpriced = sum((row) => row.unpriced);
  const cost = dollars(rows.every((row) => row.cost === null) ? null : sum((row) => row.cost));
  const note = unpriced && unpriced < sum((row) => row.calls) ? ` + ${count(unpriced)} calls with no price` : "";
  return [count(sum((row) => row.input_tokens)), count(sum((row) => row.output_tokens)), cost + note];
}

function table(title, names, groups, all) {
  const line = (tag, labels, figures) => h("tr", labels.map((text) => h(tag, text)), figures.map((text) => h(`${tag}.right`, text)));
  const head = line("th", names, ["Tokens in", "Tokens out", "Cost"]);
  const body = groups.map(([labels, rows]) => line("td", labels, total(rows)));
  const foot = line("td", names.map((_, n) => (n ? "" : "Total")), total(all));
  return h("section.usage", h("h2", title), h(".table", h("table", h("thead", head), h("tbody", body), h("tfoot", foot))));
}

export async function usage({ head, view, signal }) {
  const rows = await get(`usage?days=${DAYS}`, signal);
  const agents = [...Map.groupBy(rows, (row) => row.agent)].map(([agent, own]) => [[agent], own]);
  const days = rows.toSorted((a, b) => b.day.localeCompare(a.day)).map((row) => [[row.day, row.agent], [row]]);
  const tables = [table("By agent", ["Agent"], agents, rows), table("By day", ["Day (UTC)", "Agent"], days, rows)];
  fill(head, h("h1", `Usage in the last ${DAYS} days`));
  fill(view, h(".scroll", h(".column", rows.length ? tables : empty("Nothing used yet"))));
}
