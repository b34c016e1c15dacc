// Addresses are relative, so that the page works under any prefix.

const TOKEN = `gofer-token:${location.pathname}`;
export const setToken = (token) => localStorage.setItem(TOKEN, token);
export const pathOf = (id) => `sessions/${encodeURIComponent(id)}`;

async function request(method, path, { body, signal } = {}) {
  const token = localStorage.getItem(TOKEN);
  const headers = {};
  if (token) headers.authorization = `Bearer ${token}`;
  if (body) headers["content-type"] = "application/json";
  const options = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const found = await response.json().catch(() => null);
  const error = new Error(found?.error?.message ?? `The server answered ${response.status}.`);
  error.status = response.status;
  error.needsToken = response.headers.has("www-authenticate");
  throw error;
}

export const get = async (path, signal) => (await request("GET", path, { signal })).json();
export const post = async (path, body = {}) => (await request("POST", path, { body })).json();
export const remove = (path) => request("DELETE", path);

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
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

async function* batches(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
  }
}
