// What the browser keeps of a run: for good in `lasting`, and for this tab in `ofTab`.

import { toast } from "./dom.js";

let prefix = "";
export const belongTo = (run) => (prefix = `${run}/`);

const shelf = (storage) => ({
  get: (name) => JSON.parse(storage.getItem(prefix + name)),
  remove: (name) => storage.removeItem(prefix + name),
  entries: (start) =>
    Object.entries(storage)
      .filter(([key]) => key.startsWith(prefix + start))
      .map(([key, value]) => [key.slice(prefix.length), JSON.parse(value)]),
  set(name, value, quietly = false) {
    try {
      storage.setItem(prefix + name, JSON.stringify(value));
    } catch {
      if (!quietly) toast("The browser has no room for a copy of this work. Save it before you reload.");
    }
  },
});

export const lasting = shelf(localStorage);
export const ofTab = shelf(sessionStorage);
