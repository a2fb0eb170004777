// The dialogs. One is open at a time, and it does not close on work that is still in hand.
//
//   state    on                                  becomes
//   closed   `open`                              open
//   open     Escape, or its own button           closing
//   closing  its `finish` says that all is well  closed
//            or that it has something to say     open

import { byId } from "./dom.js";

let state = { name: "closed" }; // or with the `dialog`, and its `finish`

export const openOne = () => state.dialog?.id;

export function open(id, finish = () => true) {
  state.dialog?.close();
  state = { name: "open", dialog: byId(id), finish };
  state.dialog.showModal();
}

// The `close` event comes a frame later, and a key in between would answer a question that is about to be shown anew.
export function onClose(id, listener) {
  new MutationObserver(() => byId(id).open || listener()).observe(byId(id), { attributeFilter: ["open"] });
}

async function close(event) {
  event.preventDefault();
  if (state.name !== "open") return;
  const own = (state = { ...state, name: "closing" });
  const isDone = await own.finish();
  if (state !== own) return;
  state = isDone ? { name: "closed" } : { ...own, name: "open" };
  if (isDone) own.dialog.close();
}

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("cancel", close);
  dialog.querySelector("[method=dialog]").addEventListener("submit", close);
  // A browser lets no page refuse a second Escape.
  onClose(dialog.id, () => state.dialog === dialog && (state = { name: "closed" }));
}
