// What each action sends, and what is shown next. The address says which view is up.

import { Refused, insist } from "./api.js";
import * as check from "./check.js";
import * as classes from "./classes.js";
import * as clock from "./clock.js";
import { focus } from "./controls.js";
import { byId, newId, toast } from "./dom.js";
import * as drafts from "./drafts.js";
import * as gallery from "./gallery.js";
import * as history from "./history.js";
import { isPainted, KINDS, MASK, OUTLINE, viewOf } from "./kinds.js";
import { NO_ANSWER, NO_CLASS } from "./labels.js";
import { lasting, ofTab } from "./memory.js";
import * as picker from "./picker.js";
import * as progress from "./progress.js";
import { dots, editor, objects, present, putAway, question } from "./question.js";
import * as team from "./team.js";
import { OBJECT_TOOLS } from "./toolbar.js";
import { describeAnswer, describeStroke } from "./words.js";

export let lastAnswer = null;
export const setLastAnswer = (known) => (lastAnswer = known);
let lastView = "gallery"; // to which a correction goes back

function asking() {
  const only = byId("only").value;
  const narrowed = only === "points" ? { only: "point", several: true } : { only: only || null };
  return { ...team.seat(), kinds: KINDS, ...narrowed, other_seconds: clock.otherSeconds() };
}

export const undoneAnswers = () => ofTab.get("redo") ?? [];
export const forgetRedo = () => ["redo", "reviews"].forEach(ofTab.remove);

function showView(name) {
  for (const id of ["gallery", "history"]) byId(id).hidden = name !== id;
  byId("work").hidden = !["questions", "image", "check", "count"].includes(name);
  if (name !== "image") lastView = name;
  for (const id of ["questions", "gallery", "history"]) byId(`show-${id}`).ariaPressed = id === lastView;
  if (!byId("work").hidden) focus();
  progress.showAdvice();
}

function note(turn) {
  classes.update(turn);
  lastAnswer = turn.undo;
  team.setPerson(turn.person);
  progress.refresh(team.person);
}

async function showTurn(turn) {
  if (location.hash) window.history.pushState(null, "", location.pathname);
  await present(turn).catch((error) => present({ question: null, waiting: "unreadable" }).then(() => toast(error.message)));
  if (editor?.mask) lasting.set("wish", { kind: question.kind, picture: question.picture, place: question.place });
  showView("questions");
}

async function ask() {
  const wish = lasting.get("wish");
  const turn = await insist("/api/question", { ...asking(), wish: wish && drafts.exists(wish.picture) ? wish : null });
  note(turn);
  await showTurn(turn);
}

async function openImage(picture, undoneKey = "") {
  const turn = await insist(`/api/correction/${encodeURIComponent(picture)}?${new URLSearchParams({ ...team.seat(), from: undoneKey })}`);
  classes.update(turn);
  await present(turn);
  showView("image");
  team.beat().catch(() => {}); // for who else has it open; the regular beats report any trouble
}

async function showCheck(turn) {
  classes.update(turn);
  await present(turn);
  toast("");
  showView(dots ? "count" : "check");
  check.refresh();
}

// `what` is "check" for the masks, or "count".
const checking = (what, step, more) => insist(`/api/${what}/${step}`, { ...team.seat(), ...more }).then(showCheck);

// A check's answers are no part of the questions' time or of their undo.
async function answerCheck(reply) {
  const { picture, place, window: box, number, weight, chance, seed, look } = question;
  const asked = { picture, place, window: box, number, weight, chance, seed, look };
  const message = { ...team.seat(), ...classes.numbering(), key: newId(), ...asked, ...reply, seconds: clock.taskSeconds() };
  return deliver(`outbox/${message.key}`, { path: `/api/${dots ? "count" : "check"}/answer`, message }).then(showCheck, (error) => route().then(() => toast(error.message)));
}

// Shows what the address names.
export async function route() {
  const [view, picture] = location.hash.slice(1).split("/");
  if (view === "image") return openImage(picture).catch((error) => goBack().then(() => toast(error.message)));
  if (view === "check" && !question?.check) toast("The first point takes a while, as every image is sampled once.");
  if (view === "count" && !question?.check) toast("The first window takes a while, as every image is counted once.");
  if (view === "check" || view === "count") return checking(view, "question").catch((error) => go("").then(() => toast(error.message)));
  if (view !== "gallery" && view !== "history") return ask();
  const keepPlace = Boolean(question?.correction) && lastView === view;
  const restoreScroll = await { gallery, history }[view].fill(keepPlace);
  putAway();
  showView(view);
  return restoreScroll();
}

export function go(hash) {
  if (location.hash !== hash) window.history.pushState(null, "", hash || location.pathname);
  return route();
}

// What the server's regular word means for the view that is up. Gives what is to be done, if anything.
export function reactionTo({ asked, active, holding, lost, in_pool: inPool }) {
  if (!byId("gallery").hidden) return gallery.isBehind(inPool) && (async () => (await gallery.fill(true))());
  if (byId("work").hidden || asked !== question) return undefined;
  if (!question) return route;
  if (question.correction || question.check || !(lost || (active && holding !== question.key))) return undefined;
  return async () => {
    if (asked !== question) return;
    await ask();
    const isOther = ["picture", "kind", "place", "region"].some((name) => String(asked[name]) !== String(question?.[name]));
    const draft = drafts.exists(asked.picture) ? " Your strokes are kept as a draft." : "";
    if (isOther) byId("warning").textContent = (lost ?? "Your last question has passed to someone else.") + draft;
  };
}

const goBack = () => go(lastView === "questions" ? "" : `#${lastView}`);

// An answer waits in the browser until the server has it, so not even a reload loses it.
async function deliver(name, parcel) {
  const { path, message, strokeIds, draftName } = parcel;
  lasting.set(name, parcel, true);
  try {
    const turn = await insist(path, message);
    if (strokeIds) drafts.markSent(draftName ?? message.picture, message.key, strokeIds);
    if (message.tab === team.seat().tab && message.kind) clock.claim(message.seconds);
    return turn;
  } finally {
    lasting.remove(name);
  }
}

export async function deliverWaiting() {
  for (const [name, parcel] of lasting.entries("outbox/")) await deliver(name, parcel).catch((error) => toast(error.message));
}

async function answer(reply, path = "/api/answer") {
  // A key may be the first sign of someone who was away. What they have drawn is stored in any case.
  const moveOn = !editor && !dots && team.mayHaveLapsed() && (await team.beat().then(reactionTo, () => null));
  if (moveOn) return void (await moveOn());
  const { kind, picture, region, layout, place, sought, correction, revision, run, seenIds } = question;
  // A copy of this tab has the same question, and its answer must not pass for a double.
  const [key, seconds] = [`${question.key}-${newId()}`, clock.taskSeconds()];
  const asked = { key, kind, picture, region, layout, place, sought, correction, revision, run, seconds };
  const message = { ...asking(), ...asked, ...classes.numbering(), seen_ids: seenIds, ...reply };
  message.other_seconds -= seconds;
  let turn;
  try {
    turn = await deliver(`outbox/${key}`, { path, message, draftName: editor?.draftName, strokeIds: !reply.skip && editor?.draft.strokes.map(({ id }) => id) });
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    await (editor?.mask ? go(`#image/${picture}`) : ask());
    if (!error.overtaken) throw error;
    byId("warning").textContent = `${error.message} ${editor ? "Your strokes now lie over their work. Check, and save again." : "Your answer was not stored."}`;
    return;
  }
  forgetRedo();
  note(turn);
  if (reply.skip && drafts.exists(picture) && editor) toast("Your strokes are kept as a draft. The gallery has it.");
  await (correction ? goBack() : showTurn(turn));
}

const confirmMask = () =>
  answer({ kind: question.window ? question.kind : MASK, mask: editor.mask.toRuns(), strokes: editor.strokeRuns() }, "/api/painting");

export function saveStrokes() {
  const strokes = editor.strokeRuns();
  const touchUp = editor.hasTouchUps && { touch_up: true, followed: editor.followedRuns() };
  return strokes ? answer({ strokes, ...touchUp }, "/api/painting") : toast("Your strokes change nothing yet.");
}

// Whether the stroke corrects the objects of an opened image, and so is an answer by itself.
export const isOfObjects = ({ tool, label }) =>
  Boolean(objects) && (OBJECT_TOOLS.includes(tool) || (["polygon", "suggest"].includes(tool) && Boolean(classes.byId(label)?.counted)));

// The image stays open, with its draft and its class.
export async function correctObjects({ tool, points }, layer) {
  const [{ picture, size, run }, key, label] = [question, newId(), picker.highlighted()];
  const inside = (at, length) => Math.min(Math.max(Math.floor(at), 0), length - 1);
  const path = points.map(([x, y]) => [inside(y, size[0]), inside(x, size[1])]);
  const isEdit = OBJECT_TOOLS.includes(tool);
  if (isEdit && !objects.shown) return toast("The objects are still being found.");
  const reply = isEdit ? { path, shown: objects.shown } : { strokes: layer.toRuns() };
  const message = { ...asking(), ...classes.numbering(), key, kind: OUTLINE, picture, run, correction: true, seconds: clock.taskSeconds(), ...reply };
  message.other_seconds -= message.seconds;
  note(await deliver(`outbox/${key}`, { path: isEdit ? `/api/objects/${tool}` : "/api/painting", message }));
  forgetRedo();
  await openImage(picture);
  return picker.choose(label);
}

// With one class that is not counted, that is what lies at the cross.
function noObject() {
  const others = classes.list.filter(({ counted }) => !counted);
  return answer({ label: others.length > 1 ? NO_ANSWER : (others[0]?.id ?? NO_CLASS) });
}

function suggestionChoices() {
  const { outline, count } = editor.suggestion;
  const isAll = !editor.mask && !editor.draft.strokes.length;
  const take = () => {
    editor.takeSuggestion();
    return isAll && saveStrokes();
  };
  return [["Take this outline", outline && take], isAll ? ["No object here", noObject] : ["The next outline", count > 1 && (() => editor.suggestion.step())]];
}

// What Enter and the second button do just now: each is a text, and an action if it is possible.
export function choices() {
  const row = picker.rowOf(picker.highlighted());
  if (!question) return [["Choose an answer"]];
  if (editor?.suggestion && !picker.isTyping()) return suggestionChoices();
  if (editor?.polygon && !picker.isTyping()) return [["Close the polygon", () => editor.closePolygon()], ["Drop the polygon", () => editor.drop()]];
  if (editor && !editor.mask && !picker.isTyping()) return [["Save this outline", editor.draft.strokes.length > 0 && saveStrokes], ["No object here", noObject]];
  if (dots && !picker.isTyping()) {
    const { length } = dots.all;
    return [[length ? `Confirm ${length} object${length > 1 ? "s" : ""}` : "No object here", () => (question.check ? answerCheck : answer)({ dots: dots.all })]];
  }
  if (editor && !picker.isTyping()) {
    const [drawn, seen] = [editor.draft.strokes.length > 0, Boolean(editor.mask.labels)];
    if (viewOf(question).by !== "strokes") return [[question.window ? "Confirm the square" : "Confirm this mask", seen && confirmMask], ["Save only my strokes", drawn && saveStrokes]];
    const first = drawn ? ["Save these strokes", saveStrokes] : ["The mask is right", seen && (() => answer({ label: NO_CLASS }))];
    return [first, ["Confirm the whole mask", seen && confirmMask]];
  }
  if (viewOf(question).by === "click") return [["Not in this image", () => answer({ label: NO_CLASS })]];
  if (!row) return [["Choose an answer"]];
  const more = tickedBeside(row.label).length;
  const verb = editor || dots ? "Paint with" : "Confirm";
  return [[row.label >= 0 ? `${verb} ${row.name}${more ? ` × ${more + 1}` : ""}` : row.name, () => pick(row.label)]];
}

// Points that came unasked go along with the guess alone: another answer may be the exception.
function tickedBeside(label) {
  const alike = byId("only").value === "points" ? label !== NO_ANSWER : label === question.guess;
  return (alike && question.beside?.filter((point) => point.ticked)) || [];
}

export async function pick(label) {
  if (label === picker.NEW_CLASS) {
    const reply = await insist("/api/classes", { name: picker.typed() });
    classes.update(reply);
    label = reply.class_ids[reply.label];
  }
  const { name, disabled, note: why } = picker.rowOf(label) ?? {};
  if (disabled) return why ? toast(`“${name}” is already named.`) : undefined;
  picker.choose(label);
  if (!question || editor || dots || viewOf(question).by === "click") return undefined;
  if (question.check) return answerCheck({ label });
  return answer({ label, confirmed_beside: tickedBeside(label) });
}

export function clickExample([x, y]) {
  const [height, width] = question.size;
  if (x < 0 || y < 0 || x >= width || y >= height) return undefined;
  return answer({ strokes: [{ label: question.sought, path: [[Math.floor(y), Math.floor(x)]] }] });
}

// Opens the slice before or after the one that is shown. A question waits behind "Back".
export async function turnSlice([way, inTime]) {
  if (!question || question.check) return undefined;
  const { picture } = await insist(`/api/slice/${question.picture}/${way}${inTime ? "?time" : ""}`);
  if (!picture) return toast(`No slice comes ${way} this one.`);
  const label = picker.highlighted();
  await go(`#image/${picture}`);
  return picker.choose(label);
}

export const skip = () => question && !question.check && (question.correction ? goBack() : answer({ skip: true }));

// Moves the last review of one list to the end of the other, and turns it round.
async function reverseReview(from, to) {
  const left = ofTab.get(from);
  const { keys, undone } = left.pop();
  ofTab.set(to, [...(ofTab.get(to) ?? []), await history.setUndone({ keys, undone: !undone })]);
  ofTab.set(from, left);
}

// Strokes go first, then what was done in the history, and then answers. Whatever is taken back is shown.
export async function undo() {
  if (dots?.canUndo) return dots.undo();
  if (question?.check) return question.undo ? checking(dots ? "count" : "check", "undo", { key: question.undo }) : toast("There is nothing to undo.");
  const stroke = editor?.undo();
  if (stroke) return toast(`Undid ${describeStroke(stroke)}.`);
  if (history.reviews().length) return reverseReview("reviews", "redo");
  if (!lastAnswer) return toast("There is nothing to undo.");
  const turn = await insist("/api/undo", { ...asking(), key: lastAnswer.key });
  note(turn);
  if (!turn.undone) return toast("Nothing was taken back, as your last answer had changed. Undo again for that one.");
  const { key, picture } = turn.undone;
  ofTab.set("redo", [...undoneAnswers(), key]);
  const painted = isPainted(turn.undone);
  const hasStrokes = painted && drafts.takeBack(picture, key);
  if (turn.asked_again) {
    await showTurn({ ...turn, question: { ...turn.question, ...(hasStrokes && { undone: null }) } });
  } else {
    window.history.pushState(null, "", `#image/${picture}`);
    await openImage(picture, painted && !hasStrokes ? key : "").catch(goBack);
  }
  return toast(`Took back ${describeAnswer(turn.undone, turn.class_ids)}, in ${turn.undone.name}.`);
}

export async function redo() {
  const stroke = editor?.redo();
  if (stroke) return toast(`Redid ${describeStroke(stroke)}.`);
  const keys = question?.check ? [] : undoneAnswers();
  if (!keys.length) return toast("There is nothing to redo.");
  if (keys.at(-1).keys) return reverseReview("redo", "reviews");
  const turn = await insist("/api/redo", { ...asking(), key: keys.pop() });
  ofTab.set("redo", keys);
  note(turn);
  const { restored } = turn;
  if (!restored) return toast("That answer’s class has been removed.");
  if (isPainted(restored)) drafts.restore(restored.picture, restored.key);
  await (restored.source === "page" ? showTurn(turn) : restored.kind === OUTLINE ? route() : goBack());
  return toast(`Restored ${describeAnswer(restored, turn.class_ids)}, in ${restored.name}.`);
}
