// What the check has found: a line beside the questions, a table in its dialog, and the advice.

import { byCheck } from "./advice.js";
import { call, insist } from "./api.js";
import { setOptions } from "./cards.js";
import * as classes from "./classes.js";
import * as dialogs from "./dialogs.js";
import { byId, make, swatch } from "./dom.js";

export let found = { points: 0 };
let wanted = 0;
let onChange = () => {};
export const watch = (listener) => (onChange = listener);

const fixed = (value) => value.toFixed(2);
const percent = (value) => `${(100 * value).toFixed(value < 0.1 ? 1 : 0)}%`;
const interval = ({ estimate, low, high }, form = fixed) => (estimate === null ? "–" : `${form(estimate)} (${form(low)}–${form(high)})`);

function row({ name, colour }) {
  if (found.iou[name].estimate === null) return make("tr", {}, make("th", {}, swatch(colour), name), make("td", { colSpan: 4 }, "Found nowhere, and left out of the mean"));
  const cells = ["iou", "precision", "recall"].map((score) => interval(found[score][name]));
  return make("tr", {}, make("th", {}, swatch(colour), name), ...[...cells, interval(found.share[name], percent)].map((text) => make("td", {}, text)));
}

function show(fresh) {
  found = fresh;
  const { points, age, images, pool } = found;
  const basis = `${points} point${points === 1 ? "" : "s"}${age ? `, as of ${age} answer${age === 1 ? "" : "s"} ago` : ""}`;
  byId("quality").textContent = points ? `Mean IoU ${interval(found.mean_iou)}` : "Masks not checked yet";
  byId("quality-basis").textContent = points ? `From ${basis}` : "";
  const whole = (value) => Math.round(value).toLocaleString("en");
  byId("count").textContent = found.count ? `${interval(found.count, whole)} objects, by ${found.windows} window${found.windows === 1 ? "" : "s"}. The model finds ${whole(found.found)}.` : "";
  byId("check-summary").textContent = points
    ? `The mean IoU is ${interval(found.mean_iou)}, from ${basis}. Brackets hold 90% intervals, which narrow with more points.`
    : "Name some points without seeing the model’s guess. 100 give a first idea, and 200 or more a figure to report.";
  byId("check-cover").textContent = images < pool ? `The check covers ${images} of the ${pool} images. Start anew to cover all.` : "";
  byId("check-table").hidden = !points;
  byId("check-anew").hidden = !points && !found.count;
  byId("check-table").querySelector("tbody").replaceChildren(...classes.list.filter(({ name }) => points && Object.hasOwn(found.iou, name)).map(row));
  byId("check-advice").textContent = byCheck(found, 0)?.[1] ?? (found.target ? "Check 30 points or more to hear how far that is." : "");
  onChange();
}

// One request at a time, however quickly the answers come.
export async function refresh() {
  if (++wanted > 1) return;
  for (let served = 0; served < wanted; ) {
    served = wanted;
    const fresh = await call("/api/check").catch(() => null);
    if (fresh) show(fresh);
  }
  wanted = 0;
}

const send = (path, body) => insist(path, body).then(show, (error) => (byId("check-advice").textContent = error.message));

export async function openFindings() {
  await send("/api/check?fresh");
  setOptions(byId("target-class"), classes.list.map(({ id, name }) => [id, `IoU for ${name}`]));
  byId("target-class").value = classes.byId(found.target?.class_id)?.id ?? "";
  byId("target-iou").value = found.target?.iou ?? "";
  dialogs.open("findings");
}

byId("target").onsubmit = (event) => {
  event.preventDefault();
  const [id, iou] = ["target-class", "target-iou"].map((name) => (byId(name).value === "" ? null : Number(byId(name).value)));
  send("/api/check/target", { id, iou });
};
byId("check-anew").onclick = () => confirm("Set the points so far aside, and start a new check?") && send("/api/check/anew", {});
