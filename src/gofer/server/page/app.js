// The frame of the page: signing in, the keys, and which view the address names.

import { get, hasToken, setToken, signInWith } from "./api.js";
import { newChat, sessionView } from "./chat.js";
import { Draft } from "./composer.js";
import { empty, fill, h, icon, serial, toast } from "./dom.js";
import { inbox } from "./inbox.js";
import { markCurrent, refreshSide, resetSide, showSide } from "./sidebar.js";
import { usage } from "./usage.js";

const POLL_MS = 4000;
const $ = (id) => document.getElementById(id);
let leaving = new AbortController();
let me;
let agents;
let refreshView;
let broken = false; // the view could not be drawn, for a reason that may pass
let shortcutsOn = false;

/** Notices an ended sign-in, another user, and a server that is back. */
const checkUser = serial(async () => {
  const found = await get("me");
  if (broken || (me ? found.user !== me.user : document.body.matches(".locked"))) {
    me = undefined;
    route();
  }
});

function changed() {
  if (document.hidden) return;
  // A failed poll needs no word: the next one may work, and the open view reports its own faults.
  const quietly = (error) => error.status === 401 && me && showSignIn(error);
  for (const work of [checkUser(), me && refreshSide(), refreshView?.()]) work?.catch(quietly);
}

function showSignIn({ needsToken, message }) {
  const ended = me && h("p", "Your sign-in has ended.");
  leaving.abort();
  [me, refreshView, broken] = [undefined, undefined, false];
  resetSide();
  document.title = "gofer";
  document.body.classList.add("locked");
  const field = h("input", { type: "password", required: true, "aria-label": "Token", placeholder: "Token" });
  const problem = h("p.note.failed", { role: "alert", hidden: !message.includes("wrong") }, message);
  const onsubmit = (event) => {
    event.preventDefault();
    signInWith(field.value.trim()).then(route, (error) => (fill(problem, error.message).hidden = false));
  };
  const advice = h("p", "Open the link that gofer serve printed, or enter the value of GOFER_TOKEN.");
  const form = h("form", { onsubmit }, field, h("button.primary", "Sign in"));
  fill($("head"));
  fill($("view"), empty("Sign in to gofer", ended, ...(needsToken ? [advice, form, problem] : [h("p", message)])));
  field.focus();
}

function signOut() {
  leaving.abort();
  setToken(null);
  Draft.dropAll();
  me = undefined;
  history.replaceState(null, "", "#/");
  route();
}

/** A fragment is never sent, so the token in a link reaches no log. */
async function takeTokenFromLink() {
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", "#/");
  me = undefined;
  await signInWith(token).catch(() => toast("That link's token is no longer valid."));
}

async function greet(signal) {
  [me, agents] = await Promise.all([get("me", signal), get("agents", signal)]);
  resetSide(me.user);
  fill($("account"), h("span.hint", me.user), hasToken() && h("button", { onclick: signOut }, "Sign out"));
  document.body.classList.remove("locked");
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  [refreshView, broken] = [undefined, false];
  if (location.hash.startsWith("#token=")) await takeTokenFromLink();
  document.title = "gofer";
  showSide(false);
  markCurrent();
  try {
    const [, kind, id, ...place] = location.hash.split("/").map(decodeURIComponent);
    if (!me) await greet(signal);
    const frame = { head: $("head"), view: $("view"), signal, me, agents, changed };
    const views = { inbox, usage, s: () => sessionView(frame, id, place) };
    const refresh = await (Object.hasOwn(views, kind) ? views[kind] : newChat)(frame);
    if (!signal.aborted) refreshView = refresh;
    changed();
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return showSignIn(error);
    broken = !(error.status < 500 || error instanceof URIError);
    fill($("head"));
    fill($("view"), empty("That cannot be shown", h("p", error.message), broken && h("p", "Trying again…")));
  }
}

/** Typing goes to the message field, wherever the focus is. Letters are shortcuts only after Escape. */
function onKey(press) {
  if (document.querySelector("dialog[open]") || press.isComposing) return;
  if (press.key === "Escape") {
    document.activeElement.blur();
    shortcutsOn = true;
    return showSide(false);
  }
  if (press.target.matches("textarea, input:not([type=radio])") || press.ctrlKey || press.metaKey || press.altKey) return;
  const search = () => (showSide(true), $("search").focus());
  const shortcut = { n: () => (location.hash = "#/"), i: () => (location.hash = "#/inbox"), "/": search }[press.key];
  if (shortcut && shortcutsOn) {
    press.preventDefault();
    shortcut();
  } else if (/^\S$/u.test(press.key)) document.querySelector(".composer textarea")?.focus();
}

$("menu").append(icon("menu"));
$("new").prepend(icon("plus"));
$("inbox").prepend(icon("inbox"));
$("usage").prepend(icon("chart"));
addEventListener("keydown", onKey);
addEventListener("pointerdown", () => (shortcutsOn = false));
addEventListener("input", () => (shortcutsOn = false));
addEventListener("hashchange", route);
addEventListener("storage", changed);
addEventListener("unhandledrejection", (failure) => {
  failure.preventDefault();
  if (failure.reason.status === 401) showSignIn(failure.reason);
  else if (failure.reason.name !== "AbortError") toast(failure.reason.message);
});
document.addEventListener("visibilitychange", changed);
setInterval(changed, POLL_MS);
route();
