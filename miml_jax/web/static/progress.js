// Time against the budget, and whether it pays to go on.

import { call } from "./api.js";
import * as check from "./check.js";
import * as classes from "./classes.js";
import * as clock from "./clock.js";
import { byId } from "./dom.js";
import { KINDS } from "./kinds.js";
import { showCounts } from "./picker.js";


let latest = null;
let before = 0; // the team's seconds, less this tab's
let wanted = 0;

const minutes = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

const spent = () => before + clock.total();

function showTime() {
  if (!latest) return;
  const { budget } = latest;
  byId("spent").textContent = `${minutes(spent())} ${budget ? `of ${minutes(budget)}` : "spent"}`;
  Object.assign(byId("budget"), { hidden: !budget, value: budget ? spent() / budget : 0 });
  byId("time").classList.toggle("paused", clock.isPaused());
  byId("time").classList.toggle("over", Boolean(budget) && spent() >= budget);
}

function advice({ budget, next_minute: gain, worth_asking: worthAsking, unseen }) {
  if (budget && spent() >= budget) return [true, "The budget is spent. Export, or go on if you like."];
  if (gain === null) return [false, "The model knows nothing yet. It learns from every answer."];
  if (unseen.length) {
    const more = unseen.length > 3 ? ` and ${unseen.length - 3} more` : "";
    return [false, `Go on: there is no example yet of ${unseen.slice(0, 3).join(", ")}${more}.`];
  }
  // The model's own estimate is blind to its confident mistakes, so only a check says stop.
  const own = worthAsking ? "The model is still learning. A check says how far it has come." : "The model expects little from more answers. Check your masks before you stop.";
  return check.advice(gain) ?? [false, own];
}

function showAdvice() {
  if (!latest) return;
  const [enough, text] = advice(latest);
  Object.assign(byId("worth"), { textContent: text, className: enough ? "enough" : "" });
}

// The team's `seconds` count this tab's up to its `total`.
export const setSeconds = (seconds, total) => (before = seconds - total);

export function showFolder({ pictures, described, in_pool: inPool, describing_fault: fault }) {
  if (!latest) return;
  const count = (number) => number.toLocaleString("en");
  const parts = [`${latest.folder}/`, `${count(pictures)} image${pictures === 1 ? "" : "s"}`];
  if (fault || described < pictures) parts.push(fault || `${count(described)} described`);
  if (inPool < pictures) parts.push(`asking about ${count(inPool)}`);
  byId("folder").textContent = parts.join(" · ");
}

function show(fresh) {
  latest = fresh;
  const { by_class: counts } = fresh;
  showFolder(fresh);
  showCounts(Object.fromEntries(classes.list.map(({ id }, label) => [id, counts[label]])));
  showAdvice();
  showTime();
}

// One request at a time, however quickly the answers come.
export async function refresh(person) {
  const query = new URLSearchParams([["person", person], ...KINDS.map((kind) => ["kinds", kind])]);
  check.refresh();
  if (++wanted > 1) return;
  for (let served = 0; served < wanted; ) {
    served = wanted;
    const fresh = await call(`/api/progress?${query}`).catch(() => null);
    if (!fresh) break;
    show(fresh);
  }
  wanted = 0;
}

check.watch(showAdvice);
setInterval(showTime, 500);
