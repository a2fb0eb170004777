// Counts this tab's time. It stands still while the tab is hidden or the person is away.

import { ofTab } from "./memory.js";

const IDLE_MS = 30000;
const LAST_THOUGHT_MS = 5000; // the part of an idle spell that is taken for work
const TASKS_KEPT = 20;

// All in seconds: the tab's time, the part that answers have claimed, and unfinished tasks' parts.
let sums = { total: 0, answered: 0, tasks: {} };
let task = null; // its name, and the total at which it would have begun
let since = null; // the last sign of life, or null while the clock stands
let lastSign = performance.now();
let wanted = false;
let greet = () => {};
export const onReturn = (listener) => (greet = listener);

const quiet = () => (since === null ? 0 : performance.now() - since);

export const total = () => sums.total + (quiet() > IDLE_MS ? LAST_THOUGHT_MS : quiet()) / 1000;
export const taskSeconds = () => (task ? total() - task.start : 0);
export const otherSeconds = () => total() - sums.answered;
export const isPaused = () => wanted && (since === null || quiet() > IDLE_MS);
export const secondsAway = () => (performance.now() - lastSign) / 1000;

function mark() {
  sums.total = total();
  since = wanted && !document.hidden && 1000 * secondsAway() <= IDLE_MS ? performance.now() : null;
}

export function run(running) {
  wanted = running;
  mark();
}

export function keep() {
  const others = Object.entries(sums.tasks).filter(([name]) => name !== task?.name).slice(-TASKS_KEPT);
  sums.tasks = Object.fromEntries(task ? [...others, [task.name, taskSeconds()]] : others);
  ofTab.set("clock", { ...sums, total: total() });
}

export function restore() {
  sums = ofTab.get("clock") ?? sums;
  addEventListener("pagehide", keep);
}

// A task that is left and taken up again goes on from the seconds that it had.
export function turnTo(name) {
  keep();
  task = name ? { name, start: total() - (sums.tasks[name] ?? 0) } : null;
}

export function claim(seconds) {
  sums.answered += seconds;
  delete sums.tasks[task?.name];
  task = null;
  keep();
}

for (const sign of ["keydown", "pointerdown", "pointermove", "wheel", "visibilitychange"]) {
  const note = () => {
    const isBack = sign === "visibilitychange" || 1000 * secondsAway() > IDLE_MS;
    lastSign = performance.now();
    mark();
    if (isBack) greet();
  };
  document.addEventListener(sign, note, { capture: true, passive: true });
}
