// Everything on the page is built from nodes. No string is ever parsed as markup.

/** h("a.row", { href }, "text", child). Empty children are skipped. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.includes("-")) node.setAttribute(key, value);
      else node[key] = value;
    }
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const ICONS = {
  menu: "M4 7h16M4 12h16M4 17h16",
  plus: "M12 5v14M5 12h14",
  inbox: "M4 13l2.5-8h11l2.5 8v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  fork: "M7 3v13a2.5 2.5 0 1 0 .01 0M17 9a2.5 2.5 0 1 0-.01 0c0 4-10 2-10 6",
  copy: "M9 9h10v11H9zM5 15V4h10",
  edit: "M5 19l1-4L16 5l3 3L9 18zM14 7l3 3",
  trash: "M5 7h14M10 4h4M7 7l1 13h8l1-13",
};

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = make("svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(make("path")).setAttribute("d", ICONS[name]);
  return svg;
}

export const iconButton = (name, label, onclick) =>
  h("button.icon", { type: "button", title: label, "aria-label": label, onclick }, icon(name));

export const copyButton = (text) =>
  iconButton("copy", "Copy", async () => {
    if (!navigator.clipboard) throw new Error("The browser allows copying only over HTTPS.");
    await navigator.clipboard.writeText(text);
    toast("Copied");
  });

/** A <details> whose body is built when it is opened. */
export function fold(spec, summary, body) {
  const inside = h(".inside");
  const node = h(`details${spec}`, h("summary", summary), inside);
  node.redraw = () => node.open && fill(inside, body());
  node.ontoggle = node.redraw;
  return node;
}

let toastTimer;
export function toast(text) {
  const node = fill(document.getElementById("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(node), 1500 + 50 * text.length);
}

/** Runs `work` one call at a time; calls made meanwhile become one more. */
export function serial(work) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      busy = false;
    }
  };
}

/** Spells out characters that could hide or reorder what a person is asked to approve. */
export const spelled = (text) =>
  text
    .replaceAll("\r\n", "\n")
    .replace(/[^\P{C}\n\t]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

/** A call's arguments, with long text readable as text. */
export function argumentList(values) {
  const show = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const rows = Object.entries(values).map(([name, value]) => [
    h("dt", spelled(name)),
    h("dd", spelled(show(value))),
  ]);
  return rows.length > 0 && h("dl", rows);
}

/** A call in a few words: the first argument usually says what it is about. */
export function brief(values) {
  const [first = ""] = Object.values(values ?? {});
  return (typeof first === "string" ? first : JSON.stringify(values)).slice(0, 200);
}

export const output = (text) => text && h("pre.output", { tabIndex: 0 }, text);

export function seconds(value) {
  if (value < 1) return `${Math.round(value * 1000)} ms`;
  if (value < 60) return `${value.toFixed(1)} s`;
  return value < 3600 ? `${Math.round(value / 60)} min` : `${(value / 3600).toFixed(1)} h`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "now";
  if (minutes < 24 * 60) return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`;
  return new Date(time * 1000).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

export const sessionLink = (id, tab = "") => `#/s/${encodeURIComponent(id)}${tab && "/" + tab}`;
