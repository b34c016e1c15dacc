// Addresses are relative, so that the page works under any prefix.

import { sleep } from "./dom.js";

const TOKEN = `gofer-token:${location.pathname}`;
const TIMEOUT_MS = 30_000;
export const hasToken = () => localStorage.getItem(TOKEN) !== null;
export const setToken = (token) => (token ? localStorage.setItem(TOKEN, token) : localStorage.removeItem(TOKEN));
export const pathOf = (id) => `sessions/${encodeURIComponent(id)}`;

/** JSON in which a long id keeps its digits: a rounded one must never be shown or approved. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

async function request(method, path, { body, signal, token = localStorage.getItem(TOKEN) } = {}) {
  const headers = {};
  if (token) headers.authorization = `Bearer ${token}`;
  if (body) headers["content-type"] = "application/json";
  const options = { method, headers, signal, redirect: "manual", body: body && JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  // Many apps send a request without a sign-in to their login page.
  if (response.type === "opaqueredirect") throw Object.assign(new Error("Reload the page to sign in."), { status: 401 });
  const found = await response.json().catch(() => null);
  const error = new Error(found?.error?.message ?? `The server answered ${response.status}.`);
  error.status = response.status;
  error.needsToken = response.headers.has("www-authenticate");
  throw error;
}

/** A response's value, and the query of the next page if its Link header names one. */
export async function getLinked(path, signal) {
  const signals = [AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean);
  const response = await request("GET", path, { signal: AbortSignal.any(signals) });
  return { value: parse(await response.text()), next: response.headers.get("link")?.match(/<(\?[^>]*)>; rel="next"/)?.[1] };
}
export const get = async (path, signal) => (await getLinked(path, signal)).value;
export const post = async (path, body = {}) => parse(await (await request("POST", path, { body })).text());
export const remove = (path) => request("DELETE", path);

/** Keeps a token only if the server takes it, so that an old link signs nobody out. */
export async function signInWith(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("The token is wrong.");
  await request("GET", "me", { token });
  setToken(token);
}

/** The first `pages` pages of a listing, and whether more follow. */
export async function getPages(path, size, pages, signal) {
  const page = (_, n) => get(`${path}&limit=${size + 1}&offset=${n * size}`, signal);
  const found = await Promise.all(Array.from({ length: pages }, page));
  const rows = new Map(found.flatMap((rows) => rows.slice(0, size)).map((row) => [row.id, row]));
  return { rows: [...rows.values()], more: found.at(-1).length > size };
}

/**
 * Gives `take` each batch of a session's events until `signal` aborts, reconnecting as needed.
 * `connected` hears of each loss and return. EventSource cannot send the token.
 */
export async function follow(id, signal, take, connected) {
  let after = 0;
  while (!signal.aborted) {
    // A browser opens six connections to a server, so hidden tabs must not keep theirs.
    const line = new AbortController();
    const hangUp = () => line.abort();
    signal.addEventListener("abort", hangUp, { signal: line.signal });
    document.addEventListener("visibilitychange", hangUp, { signal: line.signal });
    try {
      if (!document.hidden) {
        const path = `${pathOf(id)}/events?after=${after}`;
        const response = await request("GET", path, { signal: line.signal });
        connected(true);
        take([{ type: "reply_discarded" }]);
        for await (const events of batches(response.body)) {
          after = events.findLast((event) => event.seq)?.seq ?? after;
          take(events);
        }
        connected(false);
      }
    } catch (error) {
      if (error.status < 500) throw error;
      if (!line.signal.aborted) connected(false);
    } finally {
      hangUp();
    }
    await sleep(500);
  }
}

async function* batches(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
  }
}
