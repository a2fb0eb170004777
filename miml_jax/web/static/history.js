// Everyone's answers, to look through, take back and restore.

import { insist } from "./api.js";
import { Cards, picture, setOptions } from "./cards.js";
import * as classes from "./classes.js";
import { byId, fold, make, toast } from "./dom.js";
import { lasting } from "./memory.js";
import { describeAnswer } from "./words.js";

const ORDERS = {
  doubt: (a, b) => (b.doubt ?? -1) - (a.doubt ?? -1),
  newest: (a, b) => a.age - b.age,
  oldest: (a, b) => b.age - a.age,
};

const OFTEN = 0.3; // wrong, from which a person is named
const ENOUGH = 5; // answers of theirs

const pictures = new Map();
let answers = [];
let ids = [];

const whoGave = ({ person }) => person || "a file";

async function setUndone(keys, undone) {
  try {
    const { changed } = await insist("/api/history", { keys, undone });
    if (undone && keys.length > 1) lasting.set("taken back", changed);
    toast(`${undone ? "Took back" : "Restored"} ${changed.length} answer${changed.length === 1 ? "" : "s"}.`);
    (await fill(true))();
  } catch (error) {
    toast(error.message);
  }
}

function card(answer) {
  const { key, name, time, doubt, undone, replaced } = answer;
  const source = `/answer-picture?${new URLSearchParams({ key, colours: classes.list.map(({ colour }) => colour) })}`;
  if (pictures.get(key)?.dataset.source !== source) pictures.set(key, picture(source));
  const standing = undone ? "taken back" : replaced ? "replaced" : doubt === null ? "" : `${Math.round(100 * doubt)}% doubt`;
  const when = new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
  const open = () => name && (location.hash = `image/${answer.picture}`);
  const line = (text, aside) => make("p", {}, make("span", { className: "name", title: text }, text), make("span", { className: "count" }, aside));
  return make(
    "article",
    { className: undone ? "undone" : "" },
    make("button", { className: "open", title: name ?? "The image is not in the folder", onclick: open }, pictures.get(key)),
    line(describeAnswer(answer, ids), standing),
    line(whoGave(answer), when),
    make("button", { className: "change", onclick: () => setUndone([key], !undone) }, undone ? "Restore" : "Take back"),
  );
}

const cards = new Cards(byId("history"), card);

function chosen() {
  const [who, label, hours] = ["person", "class", "time"].map((name) => byId(`history-${name}`).value);
  return answers
    .filter((answer) => !who || fold(whoGave(answer)) === who)
    .filter((answer) => !label || answer.present.includes(Number(label)))
    .filter((answer) => !hours || Date.now() - new Date(answer.time) < hours * 3.6e6)
    .sort(ORDERS[byId("history-order").value]);
}

// Restoring many means those that were last taken back together, if any are listed.
function show(listed, keepPlace) {
  const keysOf = (undone) => listed.filter((answer) => answer.undone === undone).map(({ key }) => key);
  const together = new Set(lasting.get("taken back"));
  const again = keysOf(true).filter((key) => together.has(key));
  for (const [id, keys, verb] of [["take-back", keysOf(false), "Take back"], ["restore", again.length ? again : keysOf(true), "Restore"]]) {
    const onclick = () => setUndone(keys, id === "take-back");
    Object.assign(byId(id), { textContent: `${verb} these ${keys.length}`, hidden: !keys.length || !byId("history-person").value, onclick });
  }
  byId("history-count").textContent = `${listed.length} of ${answers.length} answers. Choose a person to take back all of theirs.`;
  return cards.show(listed, keepPlace);
}

// Each with a button that lists their answers, which can then be taken back together.
function nameTheUnreliable(people) {
  const lines = people.filter((one) => one.wrong >= OFTEN && one.answers >= ENOUGH).map((one) => {
    const onclick = () => {
      byId("history-person").value = fold(whoGave(one));
      show(chosen(), false);
    };
    const words = `About ${10 * Math.round(10 * one.wrong)}% of the answers from ${whoGave(one)} seem wrong beside the others, so they count for less. `;
    return make("p", {}, words, make("button", { onclick }, "Show them"));
  });
  byId("history-people").replaceChildren(...lines);
}

export async function fill(keepPlace) {
  const reply = await insist("/api/history");
  classes.update(reply);
  [answers, ids] = [reply.answers.map((answer, age) => ({ ...answer, age })), reply.class_ids];
  setOptions(byId("history-person"), [...new Map(answers.map((answer) => [fold(whoGave(answer)), whoGave(answer)]))]);
  setOptions(byId("history-class"), classes.list.map(({ name }, label) => [label, name]));
  nameTheUnreliable(reply.people);
  const fresh = new Map(answers.map((answer) => [answer.key, answer]));
  const kept = keepPlace && cards.items.map(({ key }) => fresh.get(key)).filter(Boolean);
  return show(kept.length ? kept : chosen(), kept.length);
}

byId("history").querySelector(".filters").oninput = () => show(chosen(), false);
