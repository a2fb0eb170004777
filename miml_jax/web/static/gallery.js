// The current masks over the images, to search, sort, filter and open.

import { insist } from "./api.js";
import { Cards, keepFilters, lostPicture, picture, setOptions } from "./cards.js";
import * as classes from "./classes.js";
import { byId, chip, fold, make } from "./dom.js";
import * as drafts from "./drafts.js";

const ORDERS = {
  doubt: (a, b) => b.doubt - a.doubt,
  sure: (a, b) => a.doubt - b.doubt,
  name: (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }),
  answers: (a, b) => b.answers - a.answers,
};
const STATES = {
  "": () => true,
  untouched: ({ answers }) => !answers,
  partly: ({ answers, whole }) => answers && !whole,
  whole: ({ whole }) => whole,
  draft: (entry) => drafts.exists(entry.picture),
};

const pictures = new Map();
let entries = [];
let visit = 0; // in each picture's address, or the browser would show the masks of the last one

function card({ picture: content, name, doubt, whole, lost }) {
  if (lost) return make("article", { title: name }, lostPicture(name));
  pictures.set(content, picture(`/thumbnail/${content}?${visit}`, pictures.get(content)));
  const status = drafts.exists(content) ? "✎ draft" : whole ? "✓ labelled" : `${Math.round(100 * (1 - doubt))}% sure`;
  const caption = make("p", {}, make("span", { className: "name" }, name), make("span", { className: "count" }, status));
  return make("button", { title: name, onclick: () => (location.hash = `image/${content}`) }, pictures.get(content), caption);
}

const cards = new Cards(byId("gallery"), card);

function chosen() {
  const [text, label] = [fold(byId("search").value), byId("gallery-class").value];
  const found = entries
    .filter((entry) => [entry.name, ...entry.people].some((name) => fold(name).includes(text)))
    .filter((entry) => STATES[byId("gallery-state").value](entry) && (!label || entry.classes.includes(Number(label))));
  byId("gallery-count").textContent = `${found.length} of ${entries.length} images. Click one to draw in it.`;
  return found.sort(ORDERS[byId("gallery-order").value]);
}

const restoreFilters = keepFilters(byId("gallery"), () => cards.show(chosen(), false));

// Whether the pool has other images than the gallery has heard of.
export const isBehind = (inPool) => inPool !== entries.length;

// With `keepPlace`, the cards stay as they were ordered and chosen, and new images come after them.
export async function fill(keepPlace) {
  const known = new Set(entries.map((entry) => entry.picture));
  entries = await insist("/api/gallery?details");
  visit = Date.now();
  byId("legend").replaceChildren(...classes.list.map((one) => chip(one, "li")));
  setOptions(byId("gallery-class"), classes.list.map(({ name }, label) => [label, name]));
  restoreFilters();
  const [fresh, listed] = [new Map(entries.map((entry) => [entry.picture, entry])), chosen()];
  const kept = keepPlace ? cards.items.map((entry) => fresh.get(entry.picture)).filter(Boolean) : [];
  return cards.show(kept.length ? [...kept, ...listed.filter((entry) => !known.has(entry.picture))] : listed, kept.length);
}
