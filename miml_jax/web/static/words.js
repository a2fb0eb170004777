// Answers and strokes in words.

import * as classes from "./classes.js";
import { viewOf } from "./kinds.js";
import { NO_ANSWER, NO_CLASS } from "./labels.js";

const CODES = { [NO_CLASS]: "“none of these classes”", [NO_ANSWER]: "“can’t tell”" };

const nameOf = (id) => CODES[id] ?? classes.byId(id)?.name ?? "a removed class";

export function describeStroke({ tool, label }) {
  const whole = { pixels: "your earlier labels", eraser: "an erasure", corner: "a corner of the polygon", click: "a click" }[tool];
  return whole ?? `${{ polygon: "a polygon", suggest: "an outline" }[tool] ?? "a stroke"} of ${nameOf(label)}`;
}

// The answer names classes by their places in `ids`.
export function describeAnswer({ kind, present, absent, skipped, drawn, count = 1 }, ids) {
  const names = (labels) => labels.slice(0, 4).map((label) => nameOf(ids[label])).join(", ") + (labels.length > 4 ? "…" : "");
  const { none, noun: one } = viewOf({ kind });
  const noun = count > 1 ? `${count} points` : one;
  if (skipped) return `a skip of ${noun}`;
  if (present.length) return `${noun} of ${names(present)}`;
  return none && !drawn ? none(names(absent)) : `${noun} without a class`;
}
