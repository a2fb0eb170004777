// Everyone's answers, to look through, take back and restore.

import { insist } from "./api.js";
import { Cards, keepFilters, lostPicture, picture, setOptions } from "./cards.js";
import * as classes from "./classes.js";
import { byId, make, toast } from "./dom.js";
import { lasting, ofTab } from "./memory.js";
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

let run = (action) => action();
// `runner` takes an action, unless another is in hand.
export const watch = (runner) => (run = runner);

const whoGave = ({ person }) => person || "a file";
const idOf = ({ who }) => who || " "; // no name folds to that, and "" stands for everyone

// A review is the `keys` of some answers, and whether they were `undone` or restored by it.
export async function setUndone({ keys, undone }) {
  const { changed } = await insist("/api/history", { keys, undone });
  if (undone && changed.length > 1) lasting.set("taken back", changed);
  if (!byId("history").hidden) (await fill(true))();
  toast(`${undone ? "Took back" : "Restored"} ${changed.length} answer${changed.length === 1 ? "" : "s"}.`);
  return { keys: changed, undone };
}

// Since this tab's last answer, the newest last. An undo goes through them first.
export const reviews = () => ofTab.get("reviews") ?? [];

// The second click of a double one would meet the opposite button.
const onReview = (keysOf, undone) => ({ detail }) => detail > 1 || run(async () => {
  ofTab.set("reviews", [...reviews(), await setUndone({ keys: await keysOf(), undone })]);
  ofTab.remove("redo");
});

const keysOf = (listed, undone) => listed.filter((answer) => answer.undone === undone).map(({ key }) => key);

function card(answer) {
  const { key, name, time, doubt, undone, replaced, lost } = answer;
  const source = `/answer-picture?${new URLSearchParams({ key, colours: classes.list.map(({ colour }) => colour) })}`;
  if (pictures.get(key)?.dataset.source !== source) pictures.set(key, picture(source));
  const standing = undone ? "taken back" : replaced ? "replaced" : doubt === null ? "" : `${Math.round(100 * doubt)}% doubt`;
  const when = new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
  const open = () => (location.hash = `image/${answer.picture}`);
  const line = (text, aside) => make("p", {}, make("span", { className: "name", title: text }, text), make("span", { className: "count" }, aside));
  return make(
    "article",
    { className: undone ? "undone" : "" },
    lost ? lostPicture(name) : make("button", { className: "open", title: name, onclick: open }, pictures.get(key)),
    line(describeAnswer(answer, ids), standing),
    line(whoGave(answer), when),
    make("button", { className: "change", onclick: onReview(() => [key], !undone) }, undone ? "Restore" : "Take back"),
  );
}

const cards = new Cards(byId("history"), card);

function chosen(among = answers) {
  const [who, label, hours] = ["person", "class", "time"].map((name) => byId(`history-${name}`).value);
  return among
    .filter((answer) => !who || idOf(answer) === who)
    .filter((answer) => !label || answer.present.includes(Number(label)))
    .filter((answer) => !hours || Date.now() - new Date(answer.time) < hours * 3.6e6)
    .sort(ORDERS[byId("history-order").value]);
}

// Taking back many means all that the filters choose, even those that came since the list was made.
// Restoring many means those that were last taken back together, if any are listed.
function show(listed, keepPlace) {
  const together = new Set(lasting.get("taken back"));
  const again = keysOf(listed, true).filter((key) => together.has(key));
  const [standing, restorable] = [keysOf(listed, false), again.length ? again : keysOf(listed, true)];
  const allStanding = async () => keysOf(chosen((await insist("/api/history?plain")).answers), false);
  for (const [id, verb, { length }, onclick] of [
    ["take-back", "Take back", standing, onReview(allStanding, true)],
    ["restore", "Restore", restorable, onReview(() => restorable, false)],
  ]) {
    Object.assign(byId(id), { textContent: `${verb} these ${length}`, hidden: !length || !byId("history-person").value, onclick });
  }
  byId("history-count").textContent = `${listed.length} of ${answers.length} answers. Choose a person to take back all of theirs.`;
  return cards.show(listed, keepPlace);
}

// Each with a button that lists their answers, which can then be taken back together.
function nameTheUnreliable(people) {
  const lines = people.filter((one) => one.wrong >= OFTEN && one.answers >= ENOUGH).map((one) => {
    const onclick = () => {
      byId("history-person").value = idOf(one);
      byId("history-person").dispatchEvent(new Event("input", { bubbles: true }));
    };
    const words = `About ${10 * Math.round(10 * one.wrong)}% of the answers from ${whoGave(one)} seem wrong beside the others, so they count for less. `;
    return make("p", {}, words, make("button", { onclick }, "Show them"));
  });
  byId("history-people").replaceChildren(...lines);
}

const restoreFilters = keepFilters(byId("history"), () => show(chosen(), false));

// With `keepPlace`, the cards stay in their order, after any that are new.
export async function fill(keepPlace) {
  const [reply, known] = [await insist("/api/history"), new Set(answers.map(({ key }) => key))];
  classes.update(reply);
  [answers, ids] = [reply.answers.map((answer, age) => ({ ...answer, age })), reply.class_ids];
  setOptions(byId("history-person"), [...new Map(answers.map((answer) => [idOf(answer), whoGave(answer)]))]);
  setOptions(byId("history-class"), classes.list.map(({ name }, label) => [label, name]));
  restoreFilters();
  nameTheUnreliable(reply.people);
  const [fresh, listed] = [new Map(answers.map((answer) => [answer.key, answer])), chosen()];
  const kept = keepPlace ? cards.items.map(({ key }) => fresh.get(key)).filter(Boolean) : [];
  return show(kept.length ? [...listed.filter(({ key }) => !known.has(key)), ...kept] : listed, kept.length);
}
