// The flow of the page: who is answering, which view is up, and what each action sends.

import { Refused, insist } from "./api.js";
import * as clock from "./clock.js";
import { focus, listen } from "./controls.js";
import { byId, toast } from "./dom.js";
import { openExport } from "./exporting.js";
import * as gallery from "./gallery.js";
import { NEW_CLASS, Picker } from "./picker.js";
import * as progress from "./progress.js";
import { keepDraft, painter, present, question } from "./question.js";

let person = sessionStorage.getItem("person") ?? localStorage.getItem("person");
let lastAnswer = null;
let busy = false;

const picker = new Picker((label) => actions.pick(label), showButtons);
const kinds = [...byId("only").options].map(({ value }) => value).filter(Boolean);
const send = (path, body) => insist(path, { person, kinds, only: byId("only").value || null, ...body });

function showButtons() {
  const name = picker.nameOf(picker.highlighted);
  const confirm = picker.highlighted >= 0 ? `Confirm ${name}` : name;
  const fixed = painter?.strokes.length ? "Send these strokes" : "The mask is right";
  const done = { segmentation: "Confirm this mask", fix: fixed, example: "Not in this image" };
  const text = painter && !picker.typed ? done[question.kind] : confirm;
  byId("confirm").firstChild.textContent = (question && name && text) || "Choose an answer";
  byId("confirm").disabled = !question || !name;
  byId("skip").disabled = !question;
  byId("undo").disabled = !painter?.strokes.length && (!lastAnswer || question?.correction);
}

function syncClock() {
  const asking = !byId("work").hidden && !document.querySelector("dialog[open]");
  clock.run(Boolean(question) && asking && !busy);
}

// One action at a time, and off the clock: a wait for the server is not the person's work.
const alone = (action) => async (argument) => {
  if (busy) return;
  byId("work").ariaBusy = busy = true;
  syncClock();
  try {
    await action(argument);
  } catch (error) {
    toast(error.message);
  }
  byId("work").ariaBusy = busy = false;
  syncClock();
};

function showView(name) {
  byId("work").hidden = name === "gallery";
  byId("gallery").hidden = name !== "gallery";
  byId("show-questions").ariaPressed = name === "questions";
  byId("show-gallery").ariaPressed = name !== "questions";
  if (name !== "gallery") focus();
}

async function take(turn, inGallery = false) {
  picker.classes = turn.classes;
  lastAnswer = turn.undo;
  if (inGallery) {
    await showGallery();
  } else {
    await present(turn.question, picker);
    showView("questions");
  }
  progress.refresh(person, kinds, (counts) => picker.showCounts(counts));
}

async function ask() {
  keepDraft();
  await take(await send("/api/question"));
}

async function showGallery() {
  keepDraft();
  await gallery.fill(picker.classes, correct);
  showView("gallery");
}

const correct = alone(async (picture) => {
  const turn = await insist(`/api/correction/${picture}`);
  picker.classes = turn.classes;
  await present(turn.question, picker);
  showView("correction");
});

async function answer(reply) {
  const { key, kind, picture, region, layout, place, sought, correction } = question;
  const message = { key, kind, picture, region, layout, place, sought, correction, seconds: clock.seconds() };
  let turn;
  try {
    turn = await send("/api/answer", { ...message, ...reply });
  } catch (error) {
    if (error instanceof Refused) await ask();
    throw error;
  }
  progress.addSeconds(message.seconds);
  clock.reset();
  if (!turn.counted) toast("That question had its answer already.");
  await take(turn, correction);
}

async function pick(label) {
  if (label === NEW_CLASS) {
    ({ label, classes: picker.classes } = await send("/api/classes", { name: picker.typed }));
  }
  picker.choose(label);
  if (question && !painter) await answer({ label });
}

const actions = {
  pick: alone(pick),
  confirm: alone(async () => {
    if (painter && !picker.typed) await answer(painter.reply());
    else if (picker.highlighted !== null) await pick(picker.highlighted);
  }),
  skip: alone(async () => {
    if (question?.correction) showView("gallery");
    else if (question) await answer({ skip: true });
  }),
  undo: alone(async () => {
    if (painter?.strokes.length) {
      painter.undo();
      showButtons();
    } else if (lastAnswer && !question?.correction) {
      await take(await send("/api/undo", { key: lastAnswer.key }));
      toast("Your last answer is taken back.");
    }
  }),
};

function askName() {
  byId("name").value = person ?? "";
  byId("welcome").showModal();
  syncClock();
}

function begin() {
  if (!person) return askName();
  for (const storage of [sessionStorage, localStorage]) storage.setItem("person", person);
  byId("person").textContent = person;
  alone(ask)();
}

listen(picker, actions);
for (const name of ["confirm", "skip", "undo"]) byId(name).onclick = actions[name];
byId("show-questions").onclick = byId("only").onchange = alone(ask);
byId("show-gallery").onclick = alone(showGallery);
byId("show-export").onclick = () => {
  openExport();
  syncClock();
};
byId("export").onclose = () => {
  syncClock();
  focus();
};
byId("person").onclick = askName;
byId("welcome").onsubmit = () => (person = byId("name").value.trim());
byId("welcome").onclose = begin;
begin();
