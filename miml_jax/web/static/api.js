// Talks to the server. An answer is sent again until it is stored: a double counts once.

import { byId } from "./dom.js";

const RETRY_MS = 2000;
const SLOW_MS = 8000; // before a notice
const GIVE_UP_MS = 60000; // on one attempt
const ANOTHER_RUN = 421;

let run = null;
export const belongTo = (id) => (run = id);

export class Refused extends Error {}

// Browsers have only words of their own for it, such as "Failed to fetch".
export function unanswered() {
  throw new Error("The server is not answering. If it has stopped, start it again with the same command.");
}

export async function request(path, body, signal) {
  const headers = { ...(run && { "Miml-Run": run }), "Content-Type": "application/json" };
  const response = await fetch(path, { headers, signal, ...(body && { method: "POST", body: JSON.stringify(body) }) }).catch(unanswered);
  if (response.ok) return response;
  const { error, ...details } = await response.json().catch(() => ({ error: response.statusText }));
  const passing = response.status >= 500 || response.status === ANOTHER_RUN;
  throw Object.assign(passing ? new Error(error) : new Refused(error), details);
}

export const call = async (path, body, signal) => (await request(path, body, signal)).json().catch(unanswered);

export function showTrouble(error, retry = null) {
  byId("trouble").firstChild.textContent = `${error?.message} This page keeps trying, and your work is safe.`;
  Object.assign(byId("trouble").lastChild, { onclick: retry, hidden: !retry });
  byId("trouble").hidden = !error;
}

// Repeats `attempt(signal)` until it works or is refused, and says meanwhile what is wrong.
export async function persevere(attempt) {
  try {
    for (;;) {
      const control = new AbortController();
      const abort = () => control.abort();
      const timers = [
        setTimeout(() => showTrouble(new Error("The server is taking long."), abort), SLOW_MS),
        setTimeout(abort, GIVE_UP_MS),
      ];
      try {
        return await attempt(control.signal).finally(() => timers.forEach(clearTimeout));
      } catch (error) {
        if (error instanceof Refused) throw error;
        await new Promise((retry) => {
          showTrouble(error, retry);
          setTimeout(retry, control.signal.aborted ? 0 : RETRY_MS);
        });
      }
    }
  } finally {
    showTrouble(null);
  }
}

export const insist = (path, body) => persevere((signal) => call(path, body, signal));

export const loadImage = async (path, signal) => createImageBitmap(await (await request(path, null, signal)).blob().catch(unanswered));
