// The dialog in which classes are added, renamed, recoloured, merged, removed and restored.
// A class keeps its row, so that no news from the server disturbs what is being typed or chosen.

import { insist } from "./api.js";
import { setOptions } from "./cards.js";
import * as classes from "./classes.js";
import * as dialogs from "./dialogs.js";
import { byId, make, swatch, toast } from "./dom.js";

const SEEN_MS = 1000; // for which a refusal has to be up before the dialog closes

const rows = new Map(); // by id
let queue = Promise.resolve();
let refusedAt = -Infinity;

function say(text) {
  byId("class-status").textContent = text;
  if (text && !byId("classes").open) toast(text);
}

function send(change, body, onDone = () => {}) {
  queue = queue.then(async () => {
    const isRecent = performance.now() - refusedAt < SEEN_MS;
    if (!isRecent) byId("class-status").textContent = "Changing the classes…";
    try {
      classes.update(await insist(`/api/classes${change && `/${change}`}`, body));
      if (!isRecent) say("");
    } catch (error) {
      refusedAt = performance.now();
      say(error.message);
    }
    onDone();
    render();
  });
}

// Until the server has had a new name, the box keeps what was typed.
function nameBox(id) {
  const box = make("input", { type: "text", maxLength: 80, dir: "auto" });
  const isEdited = () => box.value !== box.defaultValue;
  const reset = () => (box.value = box.defaultValue = classes.byId(id)?.name ?? "");
  box.onchange = () => {
    const name = box.value;
    if (isEdited()) send("rename", { id, name }, () => box.value === name && reset());
  };
  box.onkeydown = (event) => {
    if (event.key !== "Escape" || !isEdited()) return;
    event.preventDefault();
    reset();
  };
  return [box, () => isEdited() || box.value === classes.byId(id).name || reset()];
}

// Gives the row, and a function that shows the class as it is now.
function newRow(id) {
  const [name, showName] = nameBox(id);
  const colour = make("input", { type: "color", onchange: () => send("recolour", { id, colour: colour.value }) });
  const count = make("input", { type: "checkbox", onchange: () => send("count", { id, counted: count.checked }) });
  const into = make("select", {}, make("option", { value: "" }, "Merge into…"));
  const button = make("button", { onclick: () => (into.value ? send("merge", { id, into: Number(into.value) }) : send("remove", { id })) });
  const counting = make("label", { title: "Tell its objects apart, and count them" }, count, "Count");

  function show() {
    const own = classes.byId(id);
    showName();
    [colour.value, count.checked] = [own.colour, Boolean(own.counted)];
    setOptions(into, classes.list.filter((other) => other !== own).map((other) => [other.id, other.name]));
    button.textContent = into.value ? "Merge" : "Remove";
    button.classList.toggle("primary", Boolean(into.value));
    const words = [`Colour of ${own.name}`, `Name of ${own.name}`, `Count ${own.name}`, `Merge ${own.name} into`, `${button.textContent} ${own.name}`];
    [colour, name, count, into, button].forEach((control, at) => (control.ariaLabel = words[at]));
  }

  into.onchange = show;
  return [make("li", {}, colour, name, counting, into, button), show];
}

function formerRow({ id, name, colour }) {
  const fate = classes.byId(id) ? `merged into ${classes.byId(id).name}` : "removed";
  const restore = make("button", { ariaLabel: `Restore ${name}`, onclick: () => send("restore", { id }) }, "Restore");
  return make("li", { className: "former" }, swatch(colour), make("span", { className: "name" }, `${name}: ${fate}`), restore);
}

function render() {
  const list = byId("class-rows");
  for (const [id, [row]] of rows) if (classes.byId(id)?.id !== id) rows.delete(id) && row.remove();
  list.querySelectorAll(".former").forEach((row) => row.remove());
  classes.list.forEach(({ id }, at) => {
    if (!rows.has(id)) list.insertBefore(rows.set(id, newRow(id)).get(id)[0], list.children[at] ?? null);
    rows.get(id)[1]();
  });
  list.append(...classes.former.map(formerRow));
}

async function finish() {
  document.activeElement.blur(); // which sends a name that was typed
  await queue;
  const isUnseen = performance.now() - refusedAt < SEEN_MS;
  refusedAt = -Infinity;
  return !isUnseen;
}

export function openClasses() {
  say("");
  rows.clear();
  byId("class-rows").replaceChildren();
  render();
  dialogs.open("classes", finish);
}

classes.onChange(() => byId("classes").open && render());
byId("add-class").onsubmit = (event) => {
  event.preventDefault();
  send("", { name: byId("new-class").value });
  byId("new-class").value = "";
};
