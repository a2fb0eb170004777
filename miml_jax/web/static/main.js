// Starts the page, and ties its controls to the actions, which run one at a time.

import * as api from "./api.js";
import { openFindings } from "./check.js";
import { openClasses } from "./class-list.js";
import * as classes from "./classes.js";
import * as clock from "./clock.js";
import * as controls from "./controls.js";
import * as dialogs from "./dialogs.js";
import { byId, toast } from "./dom.js";
import { openExport } from "./exporting.js";
import * as flow from "./flow.js";
import * as gestures from "./gestures.js";
import * as history from "./history.js";
import { viewOf, VIEWS } from "./kinds.js";
import * as memory from "./memory.js";
import * as picker from "./picker.js";
import { dots, editor, keepClass, question, shownAt, watchEdits } from "./question.js";
import * as stage from "./stage.js";
import * as team from "./team.js";
import * as toolbar from "./toolbar.js";

const UNSEEN_MS = 300; // an answer that comes this soon after its question is a slip of the finger

let queue = Promise.resolve();
let queued = 0;

function showState() {
  const [first, second] = flow.choices();
  for (const [id, [text, action] = []] of [["confirm", first], ["other", second]]) {
    byId(id).firstChild.textContent = text ?? "";
    Object.assign(byId(id), { disabled: !action, hidden: !text });
  }
  byId("other").lastChild.hidden = second?.[1] !== flow.saveStrokes;
  byId("skip").firstChild.textContent = question?.correction ? "Back" : "Skip";
  byId("skip").disabled = !question;
  byId("undo").disabled = !(editor?.draft.strokes.length || editor?.polygon || editor?.suggestion || dots?.canUndo || (question?.check ? question.undo : flow.lastAnswer || history.reviews().length));
  byId("redo").disabled = !(editor?.draft.undone.length || flow.undoneAnswers().length);
  byId("work").ariaBusy = document.body.ariaBusy = queued > 0;
  // A wait for the server is not the person's work.
  clock.run(!queued && !editor?.suggestion?.isAwaited && !["welcome", "export"].includes(dialogs.openOne()));
  keepClass();
}

function enqueue(action) {
  queued++;
  showState();
  queue = queue.then(action).catch((error) => toast(error.message)).then(() => {
    queued--;
    showState();
  });
}

const ifIdle = (action) => (argument) => queued || enqueue(() => action(argument));
const ifSeen = (action) => (argument) => performance.now() - shownAt < UNSEEN_MS || ifIdle(action)(argument);
const choice = (at) => ifSeen(() => flow.choices()[at]?.[1] && flow.choices()[at][1]());

const actions = {
  pick: (label) => (editor ? ifIdle : ifSeen)(flow.pick)(label),
  confirm: choice(0),
  other: choice(1),
  save: ifSeen(flow.saveStrokes),
  skip: ifSeen(flow.skip),
  undo: ifIdle(flow.undo),
  redo: ifIdle(flow.redo),
  turnSlice: ifIdle(flow.turnSlice),
};

// What is about single objects shows only where some class is counted.
function showCounting() {
  const hidden = !classes.counted().length;
  byId("show-count").hidden = hidden;
  for (const option of byId("only").options) option.hidden = hidden && Boolean(VIEWS[option.value]?.ofObjects);
}

function askName(trouble = "") {
  byId("name").value = team.person ?? "";
  byId("name-trouble").textContent = trouble;
  dialogs.open("welcome");
}

async function begin() {
  if (!team.person) return askName();
  try {
    flow.setLastAnswer((await api.persevere(team.beat)).undo);
  } catch (error) {
    return askName(error.message);
  }
  team.setPerson(team.person);
  await flow.deliverWaiting();
  return flow.route();
}

const about = await api.insist("/api/run");
[api, memory].forEach((module) => module.belongTo(about.run));
classes.update(about);
team.sitDown();
clock.restore();
toolbar.restore();
byId("only").append(...Object.entries(VIEWS).map(([kind, { only }]) => new Option(only, kind)));
showCounting();
classes.onChange(showCounting);
byId("only").value = memory.ofTab.get("only") ?? "";

controls.listen(actions);
gestures.listen({
  hand: () => (queued || stage.isPeeking() || toolbar.settings.tool === "move" ? null : editor),
  onTap: (place) => (dots ? ifSeen(() => dots.toggle(place, picker.paintLabel()))() : viewOf(question).by === "click" && ifSeen(flow.clickExample)(place)),
  onPick: (place) => editor?.suggestion ? editor.suggest(place, true) : editor && editor.labelAt(place) !== null && picker.choose(editor.labelAt(place)),
});
history.watch((action) => ifIdle(action)());
picker.watch({ onPick: actions.pick, onChange: showState });
watchEdits(
  (isNewStroke) => {
    if (isNewStroke) flow.forgetRedo();
    showState();
  },
  (stroke, layer) => {
    const isAnswer = flow.isOfObjects(stroke);
    if (isAnswer) enqueue(() => flow.correctObjects(stroke, layer));
    return isAnswer;
  },
);
for (const name of ["confirm", "other", "skip", "undo", "redo"]) byId(name).onclick = actions[name];
for (const view of ["questions", "gallery", "history"]) {
  byId(`show-${view}`).onclick = () => enqueue(() => flow.go(view === "questions" ? "" : `#${view}`));
}
byId("only").onchange = () => {
  memory.ofTab.set("only", byId("only").value);
  enqueue(() => flow.go(""));
};
addEventListener("popstate", () => enqueue(flow.route));
byId("show-export").onclick = ifIdle(openExport);
byId("show-classes").onclick = ifIdle(openClasses);
byId("show-findings").onclick = ifIdle(openFindings);
for (const what of ["check", "count"]) byId(`show-${what}`).onclick = () => enqueue(() => flow.go(location.hash === `#${what}` ? "" : `#${what}`));
dialogs.onClose("findings", () => enqueue(question?.check ? flow.route : controls.focus));
byId("person").onclick = ifIdle(() => askName());
dialogs.onClose("export", () => enqueue(controls.focus));
dialogs.onClose("classes", () => enqueue(flow.route));
byId("welcome").addEventListener("submit", () => team.setPerson(byId("name").value.trim()), { capture: true }); // before it closes
dialogs.onClose("welcome", () => enqueue(begin));

enqueue(begin);
team.keepBeating(
  () => queued > 0 || dialogs.openOne() === "welcome",
  (news) => {
    const action = !gestures.isAtWork() && flow.reactionTo(news);
    if (action) enqueue(action);
  },
);
