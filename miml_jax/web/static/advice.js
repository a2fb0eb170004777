// Whether it pays to go on, in words. Each gives whether to stop, and the text.

import * as classes from "./classes.js";

const LITTLE = 0.001; // of IoU in a minute
const FIRST_IDEA = 100; // points of a check
const ENOUGH = 200;

const some = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

function aimOf({ target, iou, mean_iou: mean }) {
  const name = classes.byId(target?.class_id)?.name;
  const score = name ? `IoU for ${name}` : "mean IoU";
  return { score, aim: `${target?.iou} ${score}`, now: name ? iou?.[name] : mean };
}

// To someone who is checking, which tells how good the masks are and makes them no better.
export function whileChecking(found) {
  const { points, verdict } = found;
  const { aim, now } = aimOf(found);
  if (verdict === "met") return [true, `Your target of ${aim} is met, and enough points are in to say so.`];
  if (verdict && now?.estimate !== null && now.high < found.target.iou) {
    return [true, `Your target of ${aim} is not reached, and enough points are in to say so. Checking does not improve the masks: go back to the questions.`];
  }
  const target = verdict ? `Your target of ${aim} is ${verdict === "probably met" ? "probably met" : "not reached so far"}. ` : "";
  if (points >= ENOUGH) return [true, `${target}Enough points are in for a figure to report. More would only narrow its interval.`];
  return [false, `${target}${points} of ${points < FIRST_IDEA ? `${FIRST_IDEA} points for a first idea` : `${ENOUGH} points for a figure to report`}.`];
}

// To someone who answers questions. Null while the check has too few points.
// The model's `own` forecast of the mean IoU is the better one early on, and too low later.
export function byCheck(found, own) {
  const { next_minute: checked, verdict, target } = found;
  if (checked === undefined) return null;
  const gain = target?.class_id == null ? Math.max(checked, Math.min(own, 1 - found.mean_iou.estimate)) : checked;
  const { score, aim } = aimOf(found);
  if (verdict === "met") return [true, `Your target of ${aim} is met. Export, or go on if you like.`];
  if (verdict === "probably met") return [false, `Your target of ${aim} is probably met. Check more points to be sure.`];
  const start = target ? `Your target of ${aim} is not reached. ` : "";
  if (verdict === "out of reach") {
    return [true, `${start}More answers of this kind will not reach it. Restart with a larger --scale for thin things, or with --features dinov2-base. Your answers are kept.`];
  }
  if (gain < LITTLE) return [!target, `${start}The next minute of questions should add under ${LITTLE} ${score}. ${target ? "It may be far off." : "Export, or go on if you like."}`];
  return [false, `${start}A minute of questions should add about ${gain.toFixed(3)} ${score}.`];
}

export function whileAnswering({ next_minute: gain, worth_asking: worthAsking, unseen, absent }, found) {
  if (gain === null) return [false, "The model knows nothing yet. It learns from every answer."];
  if (unseen.length) return [false, `Go on: there is no example yet of ${some(unseen)}.`];
  // The model's own estimate is blind to its confident mistakes, so only a check says stop.
  const own = worthAsking ? "The model is still learning. A check says how far it has come." : "The model expects little from more answers. Check your masks before you stop.";
  const [enough, text] = byCheck(found, gain) ?? [false, own];
  return [enough, absent.length ? `${text} No image seems to show ${some(absent)}, which the mean IoU leaves out.` : text];
}
