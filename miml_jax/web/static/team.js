// Who is answering, and a regular word with the server: it keeps this tab's question, and brings news.

import { call, showTrouble } from "./api.js";
import * as classes from "./classes.js";
import * as clock from "./clock.js";
import { byId, newId } from "./dom.js";
import { ofTab } from "./memory.js";
import * as progress from "./progress.js";
import { editor, question } from "./question.js";

const BEAT_MS = 4000;
const HOLD_MS = 110000; // a little less than the server keeps a question for a silent tab
const AWAY_SECONDS = 300; // without a key or a movement, after which others may have the question

export let person = sessionStorage.getItem("person") ?? localStorage.getItem("person");
export let changes = null; // counts up whenever the model or the classes change
let tab = null;
let renewedAt = Date.now(); // by a clock that goes on while the computer sleeps

export const mayHaveLapsed = () => Date.now() - renewedAt > HOLD_MS;

export function setPerson(name) {
  person = byId("person").textContent = name;
  for (const storage of [sessionStorage, localStorage]) storage.setItem("person", name);
}

// A copy of a tab gets all that it has stored, so its id is stored only between two loads.
export function sitDown() {
  tab = ofTab.get("tab");
  if (!tab) ["clock", "redo", "reviews"].forEach(ofTab.remove);
  tab ??= newId();
  ofTab.remove("tab");
  addEventListener("pagehide", () => ofTab.set("tab", tab));
  addEventListener("pageshow", () => ofTab.remove("tab"));
}

export const seat = () => ({ person, tab });

let lastWarning = "";

// It leaves alone any warning that is not its own.
function warn({ open_by: others, revision, lost }) {
  if (!editor || !["", lastWarning].includes(byId("warning").textContent)) return;
  const changed = "Someone has just changed this image. You will see their work before yours is saved.";
  const shared = others.length ? `${others.join(" and ")} ${others.length > 1 ? "have" : "has"} this image open too.` : "";
  byId("warning").textContent = lastWarning = lost ?? (revision === question.revision ? shared : changed);
}

export async function beat() {
  const [asked, total] = [question, clock.total()];
  const active = clock.secondsAway() < AWAY_SECONDS;
  const state = { picture: asked?.picture, correcting: asked?.correction, active, other_seconds: clock.otherSeconds() };
  clock.keep();
  const news = await call("/api/presence", { ...seat(), ...state }, AbortSignal.timeout(5 * BEAT_MS));
  if (active) renewedAt = Date.now();
  classes.update(news);
  progress.setSeconds(news.seconds, total);
  progress.showFolder(news);
  if (changes !== (changes = news.changes)) progress.refresh(person);
  if (asked === question) warn(news);
  return { ...news, asked, active };
}

// `isBusy` pauses it, as an action has its own word with the server. `onNews` follows each.
// Whoever is back after a pause hears at once what has become of their question.
export async function keepBeating(isBusy, onNews) {
  for (;;) {
    await new Promise((wake) => {
      setTimeout(wake, BEAT_MS);
      clock.onReturn(wake);
    });
    if (isBusy() || !person) continue;
    const [news, trouble] = await beat().then((news) => [news, null], (error) => [null, error]);
    if (isBusy()) continue;
    showTrouble(trouble);
    if (news) onNews(news);
  }
}
