// Time against the budget, the model's recent record, and whether it pays to go on.

import { call } from "./api.js";
import * as classes from "./classes.js";
import * as clock from "./clock.js";
import { byId, make } from "./dom.js";
import { showCounts } from "./picker.js";

export const KINDS = ["tag", "region", "segmentation", "point", "example", "fix"];
const LATELY = 20;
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
  if (!worthAsking) return [true, "More questions are no longer worth their time. Export, or go on if you like."];
  const points = gain < 0.001 ? "under 0.1" : `about ${(100 * gain).toFixed(1)}`;
  const lift = gain > 0.05 ? "much" : `${points} points of`;
  return [false, `Worth going on: the next minute should add ${lift} mean IoU.`];
}

// The team's `seconds` count this tab's up to its `total`.
export const setSeconds = (seconds, total) => (before = seconds - total);

function show(fresh) {
  latest = fresh;
  const { folder, pictures, unseen, by_class: counts } = fresh;
  // Guesses among the few classes that the model knows are easy, and would flatter it.
  const lately = unseen.length ? [] : fresh.lately;
  byId("folder").textContent = `${folder}/ · ${pictures} image${pictures === 1 ? "" : "s"}`;
  const right = lately.filter(Boolean).length;
  const [what, count, of] = unseen.length ? ["Classes without an example", unseen.length, counts.length] : ["Guesses right lately", right, lately.length];
  byId("right").previousSibling.textContent = what;
  byId("right").textContent = of ? `${count} of ${of}` : "–";
  showCounts(Object.fromEntries(classes.list.map(({ id }, label) => [id, counts[label]])));
  const marks = Array.from({ length: LATELY }, (_, at) =>
    make("i", { className: { true: "right", false: "wrong" }[lately[at]] ?? "" }),
  );
  byId("lately").replaceChildren(...marks);
  const [enough, text] = advice(fresh);
  Object.assign(byId("worth"), { textContent: text, className: enough ? "enough" : "" });
  showTime();
}

// One request at a time, however quickly the answers come.
export async function refresh(person) {
  const query = new URLSearchParams([["person", person], ...KINDS.map((kind) => ["kinds", kind])]);
  if (++wanted > 1) return;
  for (let served = 0; served < wanted; ) {
    served = wanted;
    const fresh = await call(`/api/progress?${query}`).catch(() => null);
    if (!fresh) break;
    show(fresh);
  }
  wanted = 0;
}

setInterval(showTime, 500);
