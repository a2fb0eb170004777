// Answers and strokes in words.

import * as classes from "./classes.js";
import { NO_ANSWER, NO_CLASS } from "./labels.js";

const CODES = { [NO_CLASS]: "“none of these classes”", [NO_ANSWER]: "“can’t tell”" };
const KINDS = { tag: "a tag", region: "a region", segmentation: "a mask", point: "a point", example: "an example", fix: "strokes" };

const nameOf = (id) => CODES[id] ?? classes.byId(id)?.name ?? "a removed class";

export function describeStroke({ tool, label }) {
  const whole = { pixels: "your earlier labels", eraser: "an erasure", corner: "a corner of the polygon" }[tool];
  return whole ?? `${tool === "polygon" ? "a polygon" : "a stroke"} of ${nameOf(label)}`;
}

// The answer names classes by their places in `ids`.
export function describeAnswer({ kind, present, absent, skipped, drawn }, ids) {
  const names = (labels) => labels.slice(0, 4).map((label) => nameOf(ids[label])).join(", ") + (labels.length > 4 ? "…" : "");
  if (skipped) return `a skip of ${KINDS[kind]}`;
  if (present.length) return `${KINDS[kind]} of ${names(present)}`;
  if (kind === "example") return `“no ${names(absent)} here”`;
  if (kind === "tag") return absent.length ? "“nothing more”" : CODES[NO_ANSWER];
  return kind === "fix" && !drawn ? "“the mask is right”" : `${KINDS[kind]} without a class`;
}
