// The question on the screen: its words, its marks on the photo, and its editor if it has one.

import { call, loadImage, persevere, request } from "./api.js";
import * as classes from "./classes.js";
import * as clock from "./clock.js";
import { byId, chip, make, toast } from "./dom.js";
import { Dots } from "./dots.js";
import { Editor } from "./editor.js";
import { viewOf } from "./kinds.js";
import { fromRuns, nearest, rowOf } from "./labels.js";
import { ofTab } from "./memory.js";
import { Objects } from "./objects.js";
import { Overlay, ink } from "./overlay.js";
import * as picker from "./picker.js";
import * as stage from "./stage.js";
import * as toolbar from "./toolbar.js";

export let question = null;
export let editor = null;
export let dots = null;
export let objects = null; // of an image that was opened, where some classes are counted
let canSuggest = true; // until it has failed once
export let shownAt = 0;
let onEdit = () => {};
let onObject = () => false;
export const watchEdits = (...listeners) => ([onEdit, onObject] = listeners);

const WAITING = {
  unreadable: ["The images cannot be read just now", "Their folder may be away. Questions go on by themselves when it is back."],
  held: ["Others have the last questions open", "One that they leave comes to you within a few minutes."],
  kind: ["No question of that kind is open", "Choose another kind under “Ask me for”."],
  done: ["Nothing is left to ask", "Check the masks in the gallery, or export them."],
};
const KEYS = {
  still: "Wheel or + − zooms · hold Space for the bare photo",
  editing: "[ ] tool · , . size · right-click picks a class · hold Space to pan and see the photo",
};

const chipOf = (id) => (classes.byId(id) ? chip(classes.byId(id)) : "");

function withIds(asked, ids) {
  const chances = [];
  asked.chances.forEach((chance, label) => (chances[ids[label]] = chance));
  const named = asked.named.map((label) => ids[label]);
  const [guess, sought] = [asked.guess, asked.sought].map((label) => classes.toId(label, ids));
  return { ...asked, chances, named, guess, sought, undone: classes.runsToIds(asked.undone, ids), seenIds: ids };
}

async function loadCloseUp({ picture, place, name }, isSmall, signal) {
  const src = `/close-up/${picture}/${place.join("/")}${isSmall ? "?small" : ""}`;
  await (await request(src, null, signal)).blob(); // so that it shows at once
  return make("img", { src, alt: `The marked pixel of ${name}, enlarged` });
}

function spotlight({ outline, size }) {
  const map = fromRuns(outline);
  const readRow = (y, columns, codes) => {
    const row = rowOf(map, nearest(y, size[0], map.height));
    columns.forEach((x, at) => (codes[at] = row[nearest(x, size[1], map.width)]));
  };
  const yellow = ink("#ffd74a", 1);
  return new Overlay(size, readRow, () => ({ inside: [ink("#14161b", 0.5), 0], edge: [yellow, yellow] }));
}

// An example may come from any image, so the likeliest few are a click away.
function otherImages(asked) {
  const { picture, name, size, others } = asked;
  const buttons = [{ picture, name, size }, ...others].map((image) => {
    const button = make("button", { title: image.name }, make("img", { src: `/photo/${image.picture}`, alt: image.name, loading: "lazy" }));
    button.ariaPressed = image.picture === picture;
    button.onclick = async () => {
      const photo = await loadImage(`/photo/${image.picture}`).catch((error) => toast(error.message));
      if (question !== asked || !photo) return;
      Object.assign(question, image);
      buttons.forEach((other) => (other.ariaPressed = other === button));
      byId("file").textContent = image.name;
      stage.show({ ...image, photo });
    };
    return button;
  });
  return buttons;
}

// Points with the same guess. Those that stay ticked are answered along with the main one.
function otherPoints({ beside, guess }, closeUps) {
  const buttons = beside.map((point, at) => {
    const button = make("button", { className: "tick", title: point.name }, closeUps[at]);
    button.ariaPressed = point.ticked = true;
    button.onclick = () => {
      button.ariaPressed = point.ticked = !point.ticked;
      onEdit(false);
    };
    return button;
  });
  const name = byId("only").value === "points" ? "the same" : (classes.byId(guess)?.name ?? "none");
  return buttons.length ? [make("p", {}, `Also ${name}? Click any that is not.`), ...buttons] : [];
}

// The view closes in on the cross, which is the first click of a suggestion.
function beginOutline({ place: [row, column], size }) {
  const side = Math.max(size[0], size[1]) / 3;
  stage.closeIn([row - side / 2, column - side / 2, side, side]);
  if (editor.polygon) toolbar.lendTool("polygon");
  if (editor.draft.strokes.length || editor.polygon) return;
  toolbar.lendTool(canSuggest ? "suggest" : "polygon");
  editor.onFailure = (error) => {
    canSuggest = false;
    toolbar.lendTool("polygon");
    toast(`No outlines can be suggested, so draw them. ${error.message}`);
  };
  if (canSuggest) editor.suggest([column, row]);
}

// Nothing on the screen changes until all that the next question needs has come.
export async function present({ question: next, class_ids: ids, waiting }) {
  const asked = next && withIds(next, ids);
  const { by, ofObjects } = viewOf(asked);
  const listeners = { label: picker.paintLabel, onChange: onEdit, onObject };
  const points = asked?.beside && !ofObjects ? [asked, ...asked.beside] : [];
  const [photo, given, closeUp, ...closeUps] = await persevere((signal) =>
    Promise.all([
      asked && loadImage(`/photo/${asked.picture}`, signal),
      asked?.parts?.length && call(`/api/given/${asked.picture}`, null, signal),
      ...points.map((point, at) => loadCloseUp(point, at > 0, signal)),
    ]),
  );
  putAway();
  question = asked;
  byId("work").dataset.mask = "";
  if (given) {
    question.revision = given.revision;
    editor = new Editor(asked, classes.runsToIds(given.labels, given.class_ids), listeners);
    if (asked.correction && classes.counted().length) objects = new Objects(asked.picture, asked.size);
  }
  if (by === "outline") editor = new Editor(asked, null, listeners);
  if (by === "dots") dots = new Dots(asked);
  if (editor) toolbar.offerAllBut([...(objects ? [] : toolbar.OBJECT_TOOLS), ...(given ? [] : ["patches", "regions"])]);
  clock.turnTo(asked && (asked.correction ? asked.picture : asked.key));

  const [prompt, ...hint] = asked ? viewOf(asked).words(asked, chipOf) : WAITING[waiting];
  byId("prompt").textContent = prompt;
  byId("hint").replaceChildren(...hint);
  byId("file").textContent = asked?.name ?? "";
  byId("keys").textContent = asked ? KEYS[editor ? "editing" : "still"] + (/#\d+\.tiff?$/i.test(asked.name) && !asked.check ? " · Page Up, Page Down: slices" : "") : "";
  byId("toolbar").hidden = !editor;
  byId("warning").textContent = "";
  byId("close-up").replaceChildren(...(closeUp ? [closeUp] : []));
  byId("elsewhere").replaceChildren(...(asked?.others ? otherImages(asked) : closeUp ? otherPoints(asked, closeUps) : []));
  Object.assign(byId("work").dataset, { kind: asked?.kind ?? "", by: by ?? "", key: asked?.key ?? "", check: Boolean(asked?.check) });
  byId("show-check").textContent = asked?.check && !dots ? "Back to questions" : "Check my masks";
  byId("show-count").textContent = asked?.check && dots ? "Back to questions" : "Check my count";

  const outline = asked?.outline && spotlight(asked);
  stage.peek(false);
  const drawMarks = () => {
    for (const marks of [outline, editor, objects]) marks?.draw();
    if (closeUp || by === "outline") stage.cross(asked.place);
    if (asked.window) stage.dimAround(asked.window);
    dots?.draw();
  };
  stage.show(asked && { ...asked, photo }, drawMarks, Boolean(editor) && !asked.window);
  if (asked?.window) stage.closeIn(asked.window);
  if (by === "outline") beginOutline(asked);
  const among = ofObjects || objects ? classes.counted() : classes.list;
  const likeliest = among.map(({ id }) => id).sort((a, b) => asked?.chances[b] - asked?.chances[a])[0];
  const [picture, painted] = ofTab.get("painted with") ?? [];
  const isAgain = editor?.mask && picture === asked.picture && (painted < 0 || classes.byId(painted));
  picker.ask(asked, asked?.sought ?? (isAgain ? painted : editor || dots ? likeliest : (asked?.guess ?? null)));
  shownAt = performance.now();
}

// For when the same image is opened again, as after a reload.
export const keepClass = () => editor?.mask && !picker.isTyping() && ofTab.set("painted with", [editor.picture, picker.highlighted()]);

export function putAway() {
  editor?.close();
  objects?.close();
  question = editor = dots = objects = null;
  clock.turnTo(null);
}

toolbar.watch((changes) => {
  if (changes.tool && !["move", "suggest"].includes(changes.tool)) editor?.dropSuggestion();
  editor?.follow();
  editor?.refresh();
});
classes.onChange(() => editor?.refresh());
