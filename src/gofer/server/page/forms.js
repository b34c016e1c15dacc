// The fields of a card: a call's arguments to edit, or the answer to a question.

import { parse } from "./api.js";
import { field, h, spelled, words } from "./dom.js";

/** `text` as JSON, or else what `otherwise` gives. */
function json(text, otherwise) {
  try {
    return parse(text);
  } catch {
    return otherwise();
  }
}

/** Fields as one `node`. `read` gives their values by name. */
function form(fields) {
  const node = h(".editor", fields.map(({ label, box }) => h("label", label, box)));
  return { node, read: () => Object.fromEntries(fields.map(({ name, read }) => [name, read()])) };
}

/** A field for each argument: text as it is, all else as JSON. */
export function argumentsForm(values) {
  const fields = Object.entries(values).map(([name, value]) => {
    const isText = typeof value === "string";
    const box = field("textarea", name, isText ? value : JSON.stringify(value, null, 2));
    const shown = box.value;
    box.rows = Math.min(12, shown.split("\n").length);
    const complain = () => {
      throw new Error(`${name} must be JSON, such as 500, true or ["a", "b"].`);
    };
    const read = () => {
      if (box.value === shown) return value;
      if (!isText) return json(box.value, complain);
      // A text area turns every line end into \n.
      return value.includes("\r\n") ? box.value.replaceAll("\n", "\r\n") : box.value;
    };
    return { name, read, box, label: h("code", spelled(name)) };
  });
  return form(fields);
}

/** A list to choose from, or a line to type in. Left empty, it reads as undefined. */
function valueField(name, schema, { $defs }) {
  const resolved = (option) => $defs?.[option.$ref?.split("/").pop()] ?? option;
  const options = (schema.anyOf ?? [schema]).map(resolved).filter(({ type }) => type !== "null");
  const { type, enum: choices = type === "boolean" && [true, false] } = options.length === 1 ? options[0] : {};
  if (choices) {
    const text = (choice) => (typeof choice === "boolean" ? (choice ? "Yes" : "No") : spelled(String(choice)));
    const box = h("select", { "aria-label": name }, h("option", { value: "" }, "Choose…"), choices.map((choice) => h("option", text(choice))));
    return { box, read: () => choices[box.selectedIndex - 1] };
  }
  const box = field("input", name);
  box.placeholder = { string: "Text", integer: "A whole number", number: "A number", array: "A list, as JSON" }[type] ?? "JSON";
  // What is no JSON goes as text, and the server says what it expected.
  const value = () => (type === "string" ? box.value : json(box.value, () => box.value));
  return { box, read: () => (box.value.trim() ? value() : undefined) };
}

/** The fields for a value of a JSON Schema. `read` gives it as JSON, or undefined if nothing is filled in. */
export function answerForm(schema) {
  if (!Object.keys(schema.properties ?? {}).length) {
    const { box, read } = valueField("Your answer", schema, schema);
    return { node: h(".editor", box), read: () => JSON.stringify(read()) };
  }
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const title = spelled(property.title ?? name);
    const notes = [!schema.required?.includes(name) && "(optional)", property.description].filter(Boolean).join(" ");
    return { name, label: [words("bdi", title), " ", words("bdi.aside", spelled(notes))], ...valueField(title, property, schema) };
  });
  const { node, read } = form(fields);
  return { node, read: () => JSON.stringify(read()) };
}
