// The field for a message, with its draft and its attachments.

import { directionOf, field, fill, h, hasKeyboard, icon, iconButton } from "./dom.js";
import { MEDIA_TYPES, attachment, readMedia } from "./media.js";

const MAX_FILES = 20;
const attached = new Map(); // by draft; files are too large for the browser's storage

/** What a user has typed in a session and not sent. `id` is empty for a new chat. */
export class Draft {
  constructor(user, id) {
    this.key = `gofer-draft:${JSON.stringify([location.pathname, user, id])}`;
  }
  get text() {
    return sessionStorage.getItem(this.key) ?? "";
  }
  get media() {
    return attached.get(this.key) ?? [];
  }
  save(text, media = []) {
    attached.set(this.key, media);
    if (text) sessionStorage.setItem(this.key, text);
    else sessionStorage.removeItem(this.key);
  }
  static dropAll() {
    attached.clear();
    for (const key of Object.keys(sessionStorage)) if (key.startsWith("gofer-draft:")) sessionStorage.removeItem(key);
  }
}

export const focusComposer = () => hasKeyboard() && document.querySelector(".composer textarea")?.focus();

export class Composer {
  #box = field("textarea", "Message");
  #button = h("button.icon.primary", { title: "Send", "aria-label": "Send" }, icon("send"));
  #files = h(".attached");
  #problem = h("p.note.failed", { role: "alert", hidden: true });
  #media;
  #draft;
  #key;
  #maxBody;
  #reading = Promise.resolve();
  #sending = false;

  /** `send(message)` stores a message and gives its session's id. A draft outlives a failed send. */
  constructor({ me, view, signal }, id, send, extra) {
    this.#draft = new Draft(me.user, id);
    this.#maxBody = me.max_body;
    const box = Object.assign(this.#box, { placeholder: "Write a message", value: this.#draft.text });
    const picker = h("input", { type: "file", multiple: true, hidden: true, accept: MEDIA_TYPES.join() });
    const clip = iconButton("clip", "Attach an image or a PDF", () => picker.click());
    const form = h("form.composer", this.#files, clip, picker, box, extra, this.#button);
    this.node = h("", this.#problem, form);
    picker.onchange = () => {
      this.#attach([...picker.files]);
      picker.value = "";
    };
    box.oninput = () => this.#edited();
    box.onkeydown = (press) => {
      if (press.key !== "Enter" || press.shiftKey || press.isComposing || !hasKeyboard()) return;
      press.preventDefault();
      form.requestSubmit();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit(send, me.user);
    };
    this.#takeFiles(view, signal);
    this.#setMedia(this.#draft.media);
    queueMicrotask(focusComposer);
  }

  #takeFiles(view, signal) {
    const take = (event, data) => {
      if (!data?.files.length) return;
      event.preventDefault();
      this.#attach([...data.files]);
    };
    // Office programs put a picture of copied text beside the text.
    const isText = (data) => data.types.includes("text/plain") && data.types.includes("text/html");
    addEventListener("paste", (event) => isText(event.clipboardData) || take(event, event.clipboardData), { signal });
    view.addEventListener("drop", (event) => take(event, event.dataTransfer), { signal });
    view.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(), { signal });
  }

  #attach(files) {
    const read = async () => {
      const problems = [];
      for (const file of files) {
        try {
          this.#check(file);
          const media = await readMedia(file);
          this.#setMedia([...this.#media, media]);
        } catch (error) {
          problems.push(error.message);
        }
      }
      this.#complain(problems.join("\n"));
    };
    this.#reading = this.#reading.then(read);
    focusComposer();
  }

  #check({ name, type, size }) {
    if (!MEDIA_TYPES.includes(type)) throw new Error(`${name} is not a PNG, JPEG, GIF, WebP or PDF file. Paste its text instead.`);
    if (!size) throw new Error(`${name} is empty.`);
    if (this.#media.length === MAX_FILES) throw new Error(`${name} is left out: a message holds ${MAX_FILES} files at most.`);
    const encoded = this.#media.reduce((sum, { data }) => sum + data.length, (size * 4) / 3);
    if (encoded > this.#maxBody) throw new Error(`${name} is too large: a message holds ${(this.#maxBody * 0.75) / 1e6} MB of files at most.`);
  }

  #complain(text) {
    fill(this.#problem, text).hidden = !text;
  }

  #setMedia(media) {
    this.#media = media;
    const drop = (one) => iconButton("close", `Remove ${one.name}`, () => this.#setMedia(media.filter((other) => other !== one)));
    fill(this.#files, media.map((one) => h("span", attachment(one), drop(one))));
    this.#edited();
  }

  #edited() {
    const text = this.#box.value;
    // Sending the same draft again, after a lost response, must not store it twice.
    this.#key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.#button.disabled = !text.trim() && !this.#media.length;
    Object.assign(this.#box, { rows: text.split("\n", 12).length, dir: directionOf(text) });
    this.#draft.save(text, this.#media);
  }

  async #submit(send, user) {
    focusComposer();
    if (this.#sending) return;
    this.#sending = true;
    try {
      await this.#reading;
      const [text, media] = [this.#box.value, this.#media];
      if (!text.trim() && !media.length) return;
      const id = await send({ text: text.toWellFormed(), media, key: this.#key });
      // What was typed meanwhile stays, and follows a new chat into its session.
      this.#draft.save("");
      this.#draft = new Draft(user, id);
      if (this.#box.value.startsWith(text)) this.#box.value = this.#box.value.slice(text.length);
      this.#setMedia(this.#media.filter((one) => !media.includes(one)));
      this.#complain("");
    } catch (error) {
      if (error.status === 401) throw error;
      this.#complain(`Not sent. ${error.message}`);
    } finally {
      this.#sending = false;
    }
  }
}
