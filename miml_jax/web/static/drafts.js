// Strokes that are not stored yet. They belong to their image, whichever question shows it.

import { lasting } from "./memory.js";

const SENT_KEPT = 10;

export const load = (picture) => lasting.get(`draft/${picture}`) ?? { strokes: [], undone: [] };
export const exists = (picture) => load(picture).strokes.length > 0;

export function save(picture, draft) {
  if (draft.strokes.length || draft.undone.length) lasting.set(`draft/${picture}`, draft);
  else lasting.remove(`draft/${picture}`);
}

// The strokes of the last few answers are kept, so that an undo can go on one stroke at a time.
export function markSent(picture, key) {
  const strokes = load(picture).strokes;
  lasting.remove(`draft/${picture}`);
  const others = (lasting.get("sent") ?? []).filter((sent) => sent.key !== key).slice(1 - SENT_KEPT);
  if (strokes.every(({ tool }) => tool !== "pixels")) lasting.set("sent", [...others, { key, strokes }]);
}

// Whether the answer's strokes were still known.
export function takeBack(picture, key) {
  const sent = lasting.get("sent")?.find((one) => one.key === key);
  if (sent) save(picture, { strokes: [...sent.strokes, ...load(picture).strokes], undone: [] });
  return Boolean(sent);
}
