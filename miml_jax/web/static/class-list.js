// The dialog in which classes are added, renamed, recoloured, merged, removed and restored.

import { insist } from "./api.js";
import * as classes from "./classes.js";
import { byId, make, swatch } from "./dom.js";

let queue = Promise.resolve();

function send(change, body) {
  const status = byId("class-status");
  queue = queue.then(async () => {
    status.textContent = "Changing the classes…";
    try {
      classes.update(await insist(`/api/classes${change && `/${change}`}`, body));
      status.textContent = "";
    } catch (error) {
      status.textContent = error.message;
      render();
    }
  });
}

function row({ id, name, colour, counted }) {
  const control = (tag, ariaLabel, properties, ...children) => make(tag, { ariaLabel, ...properties }, ...children);
  const others = classes.list.filter((other) => other.id !== id).map((other) => make("option", { value: other.id }, other.name));
  return make(
    "li",
    {},
    control("input", `Colour of ${name}`, { type: "color", value: colour, onchange: ({ target }) => send("recolour", { id, colour: target.value }) }),
    control("input", `Name of ${name}`, { type: "text", value: name, maxLength: 80, dir: "auto", onchange: ({ target }) => send("rename", { id, name: target.value }) }),
    make("label", { title: "Tell its objects apart, and count them" }, control("input", `Count ${name}`, { type: "checkbox", checked: Boolean(counted), onchange: ({ target }) => send("count", { id, counted: target.checked }) }), "Count"),
    control("select", `Merge ${name} into`, { onchange: ({ target }) => send("merge", { id, into: Number(target.value) }) }, make("option", { value: "" }, "Merge into…"), ...others),
    control("button", `Remove ${name}`, { onclick: () => send("remove", { id }) }, "Remove"),
  );
}

function formerRow({ id, name, colour }) {
  const fate = classes.byId(id) ? `merged into ${classes.byId(id).name}` : "removed";
  const restore = make("button", { ariaLabel: `Restore ${name}`, onclick: () => send("restore", { id }) }, "Restore");
  return make("li", { className: "former" }, swatch(colour), make("span", { className: "name" }, `${name}: ${fate}`), restore);
}

function render() {
  if (!byId("classes").open) return;
  const focused = document.activeElement.ariaLabel;
  byId("class-rows").replaceChildren(...classes.list.map(row), ...classes.former.map(formerRow));
  [...byId("class-rows").querySelectorAll("[aria-label]")].find((one) => one.ariaLabel === focused)?.focus();
}

export function openClasses() {
  byId("class-status").textContent = "";
  byId("classes").showModal();
  render();
}

classes.onChange(render);
byId("add-class").onsubmit = (event) => {
  event.preventDefault();
  send("", { name: byId("new-class").value });
  byId("new-class").value = "";
};
