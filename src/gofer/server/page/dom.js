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

const RIGHT_TO_LEFT = /^[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;

/** Like dir="auto", but an Arabic or Hebrew sentence may begin with a Latin word. */
export function directionOf(text) {
  const words = text.slice(0, 600).match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  const count = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  return count && (RIGHT_TO_LEFT.test(words[0]) || 2 * count >= words.length) ? "rtl" : "ltr";
}

/** An element of somebody's words, in their direction. */
export const words = (spec, text) => h(spec, { dir: directionOf(text) }, text);

/** A field whose direction follows what is typed. */
export function field(spec, label, value = "") {
  const node = h(spec, { placeholder: label, "aria-label": label, value, dir: directionOf(value) });
  node.addEventListener("input", () => (node.dir = directionOf(node.value)));
  return node;
}

/** Makes `node` hold one child for each key. Those that stay keep their place, focus and typed text. */
export function sync(node, makers) {
  for (const child of [...node.children]) if (!makers.delete(child.dataset.key)) child.remove();
  for (const [key, make] of makers) node.appendChild(make()).dataset.key = key;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const hasKeyboard = () => matchMedia("(pointer: fine)").matches;
export const empty = (title, ...more) => h(".empty", h("h2", title), more);

const ICONS = {
  clip: "M19 11l-7.5 7.5a4.5 4.5 0 0 1-6.4-6.4L13 4.2a3 3 0 0 1 4.3 4.3l-7.8 7.8a1.5 1.5 0 0 1-2.1-2.1L14.5 7",
  close: "M6 6l12 12M18 6L6 18",
  chart: "M5 20V11M12 20V4M19 20v-6",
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

/** `text(button)` is asked at the click, since what is copied may still grow. */
export const copyButton = (text) =>
  iconButton("copy", "Copy", async (click) => {
    if (!navigator.clipboard) throw new Error("The browser allows copying only over HTTPS.");
    await navigator.clipboard.writeText(text(click.currentTarget));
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
    words("dd", spelled(show(value))),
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
  if (value < 0.9995) return `${Math.round(value * 1000)} ms`;
  if (value < 59.95) return `${value.toFixed(1)} s`;
  const whole = Math.round(value);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "min"], [whole % 60, "s"]];
  return parts.filter(([n]) => n >= 1).map(([n, unit]) => `${Math.floor(n)} ${unit}`).join(" ");
}

export const count = (value = 0) => value.toLocaleString("en");

/** With every digit that a price list has, so that rows add up to their total. */
export const dollars = (cost) =>
  cost === null ? "no price" : `$${cost.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 8 })}`;

export const dateTime = (time) => new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "now";
  if (minutes < 24 * 60) return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`;
  return new Date(time * 1000).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

export const sessionLink = (id, tab = "") => `#/s/${encodeURIComponent(id)}${tab && "/" + tab}`;
