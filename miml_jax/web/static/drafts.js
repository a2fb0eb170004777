// Strokes that are not stored yet, and a `polygon` that is still open. They belong to their image, whichever question shows it.

import { lasting } from "./memory.js";

const SENT_KEPT = 10;

export const load = (picture) => lasting.get(`draft/${picture}`) ?? { strokes: [], undone: [] };
const hasWork = ({ strokes, polygon }) => strokes.length > 0 || Boolean(polygon);
export const exists = (picture) => hasWork(load(picture));
export const count = () => lasting.entries("draft/").filter(([name, draft]) => /^draft\/\w+$/.test(name) && hasWork(draft)).length; // of whole images

function store(picture, draft) {
  if (hasWork(draft) || draft.undone.length) lasting.set(`draft/${picture}`, draft);
  else lasting.remove(`draft/${picture}`);
}

// Strokes whose ids are not among the editor's `own` are another tab's, and stay.
export function save(picture, draft, own) {
  store(picture, { ...draft, strokes: [...load(picture).strokes.filter(({ id }) => !own.has(id)), ...draft.strokes] });
}

function forget(picture, isStored) {
  store(picture, { ...load(picture), strokes: load(picture).strokes.filter((stroke) => !isStored(stroke)), undone: [] });
}

const sentAs = (key) => lasting.get("sent")?.find((sent) => sent.key === key)?.strokes;

// The strokes of the last few answers are kept, so that an undo can go on one stroke at a time.
export function markSent(picture, key, ids) {
  const strokes = load(picture).strokes.filter(({ id }) => ids.includes(id));
  forget(picture, ({ id }) => ids.includes(id));
  if (strokes.length < ids.length || strokes.some(({ tool }) => tool === "pixels")) return;
  lasting.set("sent", [...(lasting.get("sent") ?? []).slice(1 - SENT_KEPT), { key, strokes }], true);
}

// Whether the answer's strokes were still known.
export function takeBack(picture, key) {
  const strokes = sentAs(key);
  if (!strokes) return false;
  restore(picture, key);
  store(picture, { ...load(picture), strokes: [...strokes, ...load(picture).strokes], undone: [] });
  return true;
}

export const restore = (picture, key) =>
  forget(picture, ({ id, tool }) => tool === "pixels" || sentAs(key)?.some((sent) => sent.id === id));
