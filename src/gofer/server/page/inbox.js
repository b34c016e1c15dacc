// Every call that waits for this user.

import { getLinked } from "./api.js";
import { Cards } from "./cards.js";
import { ago, empty, fill, h, serial, sessionLink, words } from "./dom.js";

export const INBOX_PAGE = 100;
const REQUESTS = 10; // that a poll makes unasked, where most sessions are for others to answer

/** Follows the server's links until there are `wanted` rows, in at most `most` requests. */
async function search(wanted, most, signal) {
  const rows = new Map();
  let next = `?limit=${INBOX_PAGE}`;
  for (let requests = 0; next && rows.size < wanted && requests < most; requests++) {
    const page = await getLinked(`pending${next}`, signal);
    for (const row of page.value) rows.set(row.id, row);
    next = page.next;
  }
  return { rows: [...rows.values()], more: Boolean(next) };
}

/** Draws the inbox, and gives the function that brings it up to date. */
export function inbox({ head, view, signal, changed }) {
  const heading = ({ id, title, user, agent, updated }) =>
    h("p.from", h("a", { href: sessionLink(id) }, words("span.hint", title || id)), h("span", [user, agent, ago(updated)].filter(Boolean).join(" · ")));
  const cards = new Cards(changed, heading);
  const problem = h("p.note.failed", { role: "alert", hidden: true });
  const nothing = Object.assign(empty("Nothing waits for you", h("p", "Calls that need your approval show up here.")), { hidden: true });
  const cut = h("span");
  const more = h("p.note", { hidden: true }, cut, h("button", { onclick: () => ((wanted += INBOX_PAGE), (most = Infinity), refresh()) }, "Show more"));
  let [wanted, most] = [INBOX_PAGE, REQUESTS];
  const refresh = serial(async () => {
    try {
      const found = await search(wanted, most, signal);
      cards.show(found.rows);
      if (cards.node.inert) cards.hold();
      fill(cut, found.rows.length < wanted ? "Older sessions have not been searched. " : `More sessions wait than the ${found.rows.length} shown. `);
      [problem.hidden, cards.node.inert, nothing.hidden, more.hidden] = [true, false, found.rows.length > 0 || found.more, !found.more];
    } catch (error) {
      if (signal.aborted || error.status === 401) throw error;
      fill(problem, `${error.message} The inbox may be out of date. Trying again…`);
      [problem.hidden, cards.node.inert, nothing.hidden] = [false, true, true];
    }
  });
  fill(head, h("h1", "Inbox"));
  fill(view, h(".scroll", h(".column.inbox", problem, cards.node, nothing, more)));
  return refresh;
}
