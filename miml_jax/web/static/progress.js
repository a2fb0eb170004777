// Time against the budget, and whether it pays to go on.

import { whileAnswering, whileChecking } from "./advice.js";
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

function advice() {
  if (byId("work").dataset.check === "true") return byId("work").dataset.by === "dots" ? [false, ""] : whileChecking(check.found);
  if (latest.budget && spent() >= latest.budget) return [true, "The budget is spent. Export, or go on if you like."];
  return whileAnswering(latest, check.found);
}

export function showAdvice() {
  if (!latest) return;
  const [enough, text] = advice();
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
