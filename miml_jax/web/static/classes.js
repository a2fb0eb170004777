// The run's classes. The page names each by an id, which no merge or removal changes.

export let list = []; // {id, name, colour, counted} of those in use
export let former = []; // of those that were merged or removed
let indices = []; // for each id, the place in `list` of the class that it counts as
let names = []; // for each id, its name and those that it had
let known = "";
const listeners = [];

export const onChange = (listener) => listeners.push(listener);
export const counted = () => list.filter((one) => one.counted);
export const byId = (id) => list[indices[id]];

// Those that a class had before, and those of the classes that were merged into it.
export const otherNames = (own) => names.filter((_, id) => byId(id) === own).flat().filter((name) => name !== own.name);

// What tells the server that labels are ids.
export const numbering = () => ({ class_ids: [...indices.keys()] });

export function update({ classes, class_ids: ids, class_indices: now, class_names: called, former_classes: gone }) {
  if (known === (known = JSON.stringify([classes, now]))) return;
  [list, former, indices, names] = [classes.map((one, at) => ({ ...one, id: ids[at] })), gone, now, called];
  listeners.forEach((listener) => listener());
}

// The server names classes by their places in `ids`. Negative codes stay.
export const toId = (label, ids) => (Number.isInteger(label) && label >= 0 ? ids[label] : label);
export const runsToIds = (runs, ids) => runs && { ...runs, values: runs.values.map((label) => toId(label, ids)) };
