// The list of sessions, its search, and the inbox's count.

import { get, getPages } from "./api.js";
import { ago, fill, h, serial, sessionLink, words } from "./dom.js";
import { INBOX_PAGE } from "./inbox.js";

const PAGE = 50;
const TYPING_MS = 200;
const $ = (id) => document.getElementById(id);
let user;
let pages = 1;
let listed;
let searched;
let typing;

function row({ id, title, agent, status, updated, forked_from, snippet, match }, search, isTwin) {
  // Forks share their original's title, so the end of the id tells them apart.
  const facts = [!["done", "new"].includes(status) && status, forked_from && "fork", (forked_from || isTwin) && id.slice(-4), agent];
  return h(
    "a.session",
    { href: sessionLink(id, match ? `find/${match}/${encodeURIComponent(search)}` : ""), "data-state": status },
    words("span.hint", title || "Untitled session"),
    snippet && words("span.snippet", snippet),
    h("small", h("i.dot"), h("span.hint", facts.filter(Boolean).join(" · ")), ago(updated)),
  );
}

async function showSessions() {
  const search = $("search").value.trim().toWellFormed();
  const asked = search && `${pages} ${search}`;
  if (asked && asked === searched) return; // a search reads logs, so it is not polled
  const path = search ? `search?search=${encodeURIComponent(search)}` : `sessions?user=${encodeURIComponent(user ?? "")}`;
  const found = await getPages(path, PAGE, pages);
  const titles = Object.groupBy(found.rows, ({ title }) => title);
  const rows = found.rows.map((one) => row(one, search, titles[one.title].length > 1));
  const more = found.more && h("button.row", { onclick: () => (pages++, refreshSide()) }, "Show more");
  const fresh = h("", rows, more, !rows.length && h("p.note", search ? "Nothing matches." : "No sessions yet."));
  searched = asked;
  if (fresh.isEqualNode(listed ?? null)) return;
  const focused = $("sessions").contains(document.activeElement) && document.activeElement.hash;
  listed = fresh.cloneNode(true);
  fill($("sessions"), fresh);
  rows.find((one) => one.hash === focused)?.focus();
}

async function showCount() {
  const waiting = await get(`pending?limit=${INBOX_PAGE}`);
  const count = waiting.reduce((sum, session) => sum + session.pending.length, 0);
  fill($("count"), count > 99 ? "99+" : String(count)).hidden = !count;
  $("menu").classList.toggle("alert", count > 0);
}

export const refreshSide = serial(async () => {
  await Promise.all([showSessions(), showCount()]);
  markCurrent();
});

/** Empties the list for another user. */
export function resetSide(who) {
  [user, pages, listed, searched, $("search").value] = [who, 1, null, null, ""];
  fill($("sessions"));
  $("count").hidden = true;
}

export function markCurrent() {
  const place = (hash) => (hash || "#/").split("/").slice(0, 3).join("/");
  for (const link of $("side").querySelectorAll("a")) link.ariaCurrent = place(link.hash) === place(location.hash) ? "page" : "false";
}

export function showSide(shown) {
  document.body.classList.toggle("side-open", shown);
  $("menu").ariaExpanded = shown;
}

$("menu").onclick = () => (showSide(true), $("new").focus());
$("shade").onclick = () => showSide(false);
$("side").onclick = (click) => void (click.target.closest("a") && showSide(false));
$("side").onkeydown = (press) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[press.key];
  const stops = [...$("side").querySelectorAll("a, input, button")];
  if (!step) return;
  press.preventDefault();
  stops[stops.indexOf(press.target) + step]?.focus();
};
$("search").oninput = () => {
  pages = 1;
  clearTimeout(typing);
  typing = setTimeout(refreshSide, TYPING_MS);
};
