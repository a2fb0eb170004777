// Time against the budget, the model's recent record, and whether it pays to go on.

import { call } from "./api.js";
import * as clock from "./clock.js";
import { byId, make } from "./dom.js";

const LATELY = 20;
let latest = null;
let wanted = 0;

const minutes = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

const spent = () => latest.seconds + clock.seconds();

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
  if (!worthAsking) return [true, "More questions are no longer worth their time. Export, or go on if you like."];
  if (gain === null) return [false, "The model knows nothing yet. It learns from every answer."];
  if (unseen.length) {
    const more = unseen.length > 3 ? ` and ${unseen.length - 3} more` : "";
    return [false, `Worth going on: there is no example yet of ${unseen.slice(0, 3).join(", ")}${more}.`];
  }
  const points = gain < 0.001 ? "under 0.1" : `about ${(100 * gain).toFixed(1)}`;
  const lift = gain > 0.05 ? "much" : `${points} points of`;
  return [false, `Worth going on: the next minute should add ${lift} mean IoU.`];
}

export function addSeconds(seconds) {
  if (latest) latest.seconds += seconds;
}

function show(fresh) {
  latest = fresh;
  const { lately, folder, pictures } = fresh;
  byId("folder").textContent = `${folder}/ · ${pictures} image${pictures === 1 ? "" : "s"}`;
  const right = lately.filter(Boolean).length;
  byId("right").textContent = lately.length ? `${right} of ${lately.length}` : "–";
  const marks = Array.from({ length: LATELY }, (_, at) =>
    make("i", { className: { true: "right", false: "wrong" }[lately[at]] ?? "" }),
  );
  byId("lately").replaceChildren(...marks);
  const [enough, text] = advice(fresh);
  Object.assign(byId("worth"), { textContent: text, className: enough ? "enough" : "" });
  showTime();
}

// One request at a time, however quickly the answers come.
export async function refresh(person, kinds, onCounts) {
  const query = new URLSearchParams([["person", person], ...kinds.map((kind) => ["kinds", kind])]);
  if (++wanted > 1) return;
  for (let served = 0; served < wanted; ) {
    served = wanted;
    const fresh = await call(`/api/progress?${query}`).catch(() => null);
    if (!fresh) break;
    show(fresh);
    onCounts(fresh.by_class);
  }
  wanted = 0;
}

setInterval(showTime, 500);
