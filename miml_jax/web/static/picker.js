// The list of answers: picked by a click, a digit, the arrows, or by typing part of a name.

import * as classes from "./classes.js";
import { byId, fold, make, plain, swatch } from "./dom.js";
import { viewOf } from "./kinds.js";
import { NO_ANSWER, NO_CLASS } from "./labels.js";

const DIGITS = 9;
export const NEW_CLASS = "new";

export const input = byId("filter");
let question = null;
let rows = [];
let counts = [];
let chosen = null; // what Enter confirms, or what the editor paints with
let typedChoice = null;
let listeners = {};

export const watch = (given) => (listeners = given);

// A slash starts a new name that begins with a digit, or with any other key that does something.
export const isTyping = () => input.value.trim() !== "";
export const typed = () => input.value.trim().replace(/^\//, "");
export const highlighted = () => (isTyping() ? typedChoice : chosen);
export const rowOf = (label) => rows.find((row) => row.label === label);

// A key that begins a name is typed, whatever else it would do.
export const beginsAName = (key) => classes.list.some((one) => [one.name, ...classes.otherNames(one)].some((name) => fold(name).startsWith(key)));
export const shortcut = (key) => rows.find((row) => row.key === key);

const digitOf = (id) => (id < DIGITS ? String(id + 1) : undefined);

// Lower is better: the whole name, an earlier one, the class's digit, the name but for its accents,
// its start, the start of a word, anywhere. -1 is no match. An earlier name that fits comes with it.
function fit(one) {
  const [text, name, others] = [fold(typed()), fold(one.name), classes.otherNames(one)];
  const [whole, begun] = [others.find((other) => plain(other) === plain(typed())), others.find((other) => fold(other).startsWith(text))];
  const own = [name === text, name.startsWith(text), name.includes(` ${text}`), name.includes(text)];
  const rank = [plain(one.name) === plain(typed()), whole, input.value === digitOf(one.id), ...own, begun].findIndex(Boolean);
  return { rank, earlier: rank === 1 ? whole : rank > 0 && !own.includes(true) && begun };
}

function matches() {
  const { sought, named = [], chances = [] } = question ?? {};
  const found = classes.list.map((one) => {
    const { id, name, colour, counted } = one;
    const isNamed = viewOf(question).namesOnce && named.includes(id);
    const { rank, earlier } = typed() ? fit(one) : { rank: 0 };
    const note = isNamed ? "already named" : earlier ? `was ${earlier}` : id === question?.guess && "guess";
    const key = isTyping() ? undefined : digitOf(id);
    return { label: id, name, colour, key, note, rank, disabled: isNamed || (sought ?? id) !== id || (viewOf(question).ofObjects && !counted) };
  });
  const chance = ({ label, disabled }) => (disabled ? -1 : (chances[label] ?? 0));
  if (typed()) found.sort((a, b) => a.rank - b.rank || chance(b) - chance(a));
  return found.filter((row) => row.rank >= 0);
}

function element({ label, name, colour, key, note, disabled }) {
  const row = make("li", { id: `choice${label}`, role: "option", title: name });
  row.ariaSelected = label === highlighted();
  row.ariaDisabled = Boolean(disabled);
  row.append(make("kbd", {}, key ?? ""), colour ? swatch(colour) : "", make("span", { className: "name", dir: "auto" }, name));
  if (note) row.append(make("span", { className: disabled ? "note" : "guess" }, note));
  if (label >= 0) row.append(make("span", { className: "count", title: "Answers so far" }, counts[label] ?? 0));
  row.onclick = () => listeners.onPick(label);
  return row;
}

function render(scroll = true) {
  const [{ named = [] }, { by, namesOnce, unsure }] = [question ?? {}, viewOf(question)];
  const own = matches();
  if (typed() && !own.some((row) => row.rank === 0)) own.push({ label: NEW_CLASS, name: `Add the class “${typed()}”`, key: "⇧ Enter" });
  const others = [
    { label: NO_CLASS, name: namesOnce && named.length ? "Nothing more" : "None of these classes", key: "0" },
    { label: NO_ANSWER, name: unsure ?? "Can’t tell", key: "?" },
  ].slice(0, { click: 0, strokes: 1, outline: 0, dots: 0 }[by]);
  rows = [...own, ...others];
  byId("choices").replaceChildren(...own.map(element));
  byId("others").replaceChildren(...others.map(element));
  const current = byId(`choice${highlighted()}`);
  input.setAttribute("aria-activedescendant", current?.id ?? "");
  if (scroll) current?.scrollIntoView({ block: "nearest" });
  listeners.onChange?.();
}

export function choose(label) {
  input.value = "";
  chosen = label;
  render();
}

export const stopTyping = () => choose(chosen);

export function ask(asked, label) {
  [question, chosen] = [asked, label];
  if (viewOf(asked).by === "click") input.value = ""; // its class is given, and the box is hidden
  input.oninput();
}

export function paintLabel() {
  if (isTyping() && Number.isInteger(typedChoice)) choose(typedChoice);
  return chosen;
}

export function step(by) {
  const open = rows.filter((row) => !row.disabled).map((row) => row.label);
  const at = open.indexOf(highlighted());
  const label = open.at(at < 0 ? Math.min(by, 0) : (at + by) % open.length);
  if (isTyping()) typedChoice = label;
  else chosen = label;
  render();
}

export function showCounts(byLabel) {
  counts = byLabel;
  for (const { id } of classes.list) document.querySelector(`#choice${id} .count`)?.replaceChildren(counts[id] ?? 0);
}

// A whole name means that class, even if it cannot be picked: never a longer name that it starts.
input.oninput = () => {
  typedChoice = (typed() ? matches() : []).find((row) => row.rank <= 2 || !row.disabled)?.label ?? null;
  render();
};
classes.onChange(() => {
  if (chosen >= 0 && chosen !== null) chosen = classes.byId(chosen)?.id ?? null;
  render(false);
});
