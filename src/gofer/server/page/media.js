// Images and PDFs: reading them from files, and showing them.

import { h, iconButton } from "./dom.js";

export const MEDIA_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];

/** A file as the API takes it. */
export function readMedia(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ media_type: file.type, name: file.name.slice(-255), data: reader.result.split(",")[1] });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

/** Only bytes from the log are shown: a URL would tell its owner who is reading. */
export function attachment({ media_type, data, name }) {
  if (!data || !MEDIA_TYPES.includes(media_type)) return h("span.chip", name || media_type);
  if (media_type === "application/pdf") return pdfButton(data, name);
  const image = () => h("img", { src: `data:${media_type};base64,${data}`, alt: name || "Image" });
  return h("button.picture", { type: "button", title: "Enlarge", onclick: () => enlarge(image()) }, image());
}

function enlarge(image) {
  const dialog = h("dialog", { "aria-label": image.alt, onclick: () => dialog.close(), onclose: () => dialog.remove() }, iconButton("close", "Close"), image);
  document.body.appendChild(dialog).showModal();
}

/** Opens a tab. A browser that cannot show PDFs saves the file. */
function pdfButton(data, name) {
  let href;
  const onclick = () => {
    href ??= URL.createObjectURL(new Blob([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], { type: "application/pdf" }));
    const download = `${(name || "attachment").replace(/\.pdf$/i, "")}.pdf`;
    h("a", navigator.pdfViewerEnabled ? { href, target: "_blank" } : { href, download }).click();
  };
  return h("button.file", { type: "button", dir: "auto", onclick }, name || "PDF");
}
