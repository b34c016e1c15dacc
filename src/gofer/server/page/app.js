// The frame of the page: signing in, the list of sessions, and which view the address names.

import { get, setToken } from "./api.js";
import { newChat, sessionView } from "./chat.js";
import { ago, fill, h, icon, serial, sessionLink, toast } from "./dom.js";
import { inbox } from "./pending.js";

const POLL_MS = 4000;
const PAGE = 50;
const $ = (id) => document.getElementById(id);
let leaving = new AbortController();
let agents;
let refreshView;
let pages = 1;
let listed;

const refreshSide = serial(async () => {
  const search = encodeURIComponent($("search").value.trim());
  const page = (_, n) => get(`sessions?search=${search}&limit=${PAGE}&offset=${n * PAGE}`);
  const [waiting, ...found] = await Promise.all([get("pending?limit=100"), ...Array.from({ length: pages }, page)]);
  const count = waiting.reduce((sum, session) => sum + session.pending.length, 0);
  fill($("count"), count > 99 ? "99+" : String(count)).hidden = !count;
  $("menu").classList.toggle("alert", count > 0);
  const rows = found.flat().map(({ id, title, agent, status, updated }) =>
    h(
      "a.session",
      { href: sessionLink(id), "data-state": status },
      h("span.hint", title || "Empty session"),
      h("small", h("i.dot"), h("span.hint", ["done", "new"].includes(status) ? agent : `${status} · ${agent}`), ago(updated)),
    ),
  );
  const more = rows.length === pages * PAGE && h("button.row", { onclick: () => (pages++, refreshSide()) }, "Show more");
  const fresh = h("", rows, more, !rows.length && h("p.note", search ? "Nothing matches." : "No sessions yet."));
  if (!fresh.isEqualNode(listed ?? null)) {
    const focused = $("sessions").contains(document.activeElement) && document.activeElement.hash;
    listed = fresh.cloneNode(true);
    fill($("sessions"), fresh);
    rows.find((row) => row.hash === focused)?.focus();
  }
  markCurrent();
});

function markCurrent() {
  const here = (location.hash || "#/").replace(/(^#\/s\/[^/]*)\/timeline$/, "$1");
  for (const link of $("side").querySelectorAll("a")) link.setAttribute("aria-current", link.hash === here ? "page" : "false");
}

function changed() {
  // A failed poll needs no word: the next one may work, and the open view reports its own faults.
  if (agents && !document.hidden) for (const work of [refreshSide(), refreshView?.()]) work?.catch(() => {});
}

function showSide(shown) {
  document.body.classList.toggle("side-open", shown);
  $("menu").setAttribute("aria-expanded", shown);
}

function signIn({ needsToken, message }) {
  agents = undefined;
  document.body.classList.add("locked");
  const field = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", "aria-label": "Token", placeholder: "Token" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value.trim());
    route();
  };
  const advice = "Open the link that gofer serve printed, or enter the value of GOFER_TOKEN.";
  const wrong = message.includes("wrong") && h("p.note.failed", message);
  const form = h("form", { onsubmit }, field, h("button.primary", "Sign in"));
  fill($("view"), h(".empty", h("h2", "Sign in to gofer"), needsToken ? [h("p", advice), form, wrong] : h("p", message)));
  field.focus();
}

async function route() {
  // A fragment is never sent, so the token in a link reaches no log.
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash.slice(7));
    history.replaceState(null, "", "#/");
  }
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, kind, id, tab] = location.hash.split("/");
  refreshView = undefined;
  document.title = "gofer";
  showSide(false);
  markCurrent();
  try {
    agents ??= await get("agents", signal);
    document.body.classList.remove("locked");
    const frame = { head: $("head"), view: $("view"), signal, agents, changed };
    if (kind === "inbox") refreshView = inbox(frame);
    changed();
    if (kind === "s") await sessionView(frame, decodeURIComponent(id), tab === "timeline" ? tab : "");
    else if (kind !== "inbox") newChat(frame);
  } catch (error) {
    if (signal.aborted) return;
    fill($("head"));
    if (error.status === 401) signIn(error);
    else fill($("view"), h(".empty", h("h2", "That cannot be shown"), h("p", error.message)));
  }
}

function shortcut(press) {
  if (press.key === "Escape") {
    document.activeElement.blur();
    return showSide(false);
  }
  if (press.target.matches("textarea, input:not([type=radio])") || press.ctrlKey || press.metaKey || press.altKey) return;
  if (press.key === "n" || press.key === "i") location.hash = press.key === "n" ? "#/" : "#/inbox";
  else if (press.key === "/") {
    showSide(true);
    $("search").focus();
  } else return;
  press.preventDefault();
}

function walkSessions(press) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[press.key];
  const stops = [...$("side").querySelectorAll("a, input, button")];
  if (!step) return;
  press.preventDefault();
  stops[stops.indexOf(press.target) + step]?.focus();
}

$("menu").append(icon("menu"));
$("new").prepend(icon("plus"));
$("inbox").prepend(icon("inbox"));
$("menu").onclick = () => (showSide(true), $("new").focus());
$("shade").onclick = () => showSide(false);
$("side").onclick = (click) => void (click.target.closest("a") && showSide(false));
$("side").onkeydown = walkSessions;
$("search").oninput = () => ((pages = 1), refreshSide());
addEventListener("keydown", shortcut);
addEventListener("hashchange", route);
addEventListener("unhandledrejection", (failure) => {
  failure.preventDefault();
  if (failure.reason.status === 401) signIn(failure.reason);
  else if (failure.reason.name !== "AbortError") toast(failure.reason.message);
});
document.addEventListener("visibilitychange", changed);
setInterval(changed, POLL_MS);
route();
