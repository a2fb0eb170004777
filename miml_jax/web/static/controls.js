// The keys. The text box keeps the focus, so that typing always finds a class.

import * as dialogs from "./dialogs.js";
import { byId } from "./dom.js";
import { viewOf } from "./kinds.js";
import * as picker from "./picker.js";
import { editor, question } from "./question.js";
import * as stage from "./stage.js";
import * as toolbar from "./toolbar.js";

const PAN_PX = 120;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const REPEATING = ["ArrowUp", "ArrowDown", "+", "=", "-", ",", ".", "PageUp", "PageDown"];

// A button or a list that kept the focus would take the next key. On a tablet, the text box would raise
// the keyboard over the picture.
export function focus() {
  if (document.activeElement.matches("button, #only")) document.activeElement.blur();
  if (!matchMedia("(pointer: coarse)").matches) picker.input.focus();
}

function withControl({ key, shiftKey }, actions) {
  if (picker.isTyping()) return undefined;
  return { z: shiftKey ? actions.redo : actions.undo, y: actions.redo, s: editor && actions.save }[key.toLowerCase()];
}

function plain({ key, shiftKey }, actions) {
  if (key === "Enter") return shiftKey && picker.typed() ? () => actions.pick(picker.NEW_CLASS) : actions.confirm;
  if (shiftKey && ARROWS[key] && !picker.isTyping()) return () => stage.pan(...ARROWS[key].map((way) => way * PAN_PX));
  if (key === "ArrowDown" || key === "ArrowUp") return () => picker.step(key === "ArrowUp" ? -1 : 1);
  if (picker.isTyping()) return key === "Escape" && picker.stopTyping;
  if (key.trim().length === 1 && viewOf(question).by !== "click" && picker.beginsAName(key)) return undefined;
  if (picker.shortcut(key)) return () => actions.pick(picker.shortcut(key).label);
  return {
    ArrowLeft: actions.undo,
    ArrowRight: actions.skip,
    Tab: editor?.suggestion && (() => editor.suggestion.step()),
    Escape: editor?.polygon || editor?.suggestion ? () => editor.drop() : question?.correction && actions.skip,
    " ": () => stage.peek(true),
    "+": () => stage.zoom(1.5),
    "=": () => stage.zoom(1.5),
    "-": () => stage.zoom(1 / 1.5),
    Home: stage.fit,
    PageUp: () => actions.turnSlice(["before", shiftKey]),
    PageDown: () => actions.turnSlice(["after", shiftKey]),
    "[": editor && (() => toolbar.nextTool(-1)),
    "]": editor && (() => toolbar.nextTool(1)),
    ",": editor && (() => toolbar.growSize(-1)),
    ".": editor && (() => toolbar.growSize(1)),
  }[key];
}

export function listen(actions) {
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const controlled = (event.ctrlKey && !event.altKey) || event.metaKey;
    if (dialogs.openOne() || event.isComposing || (byId("work").hidden && !controlled)) return;
    if (target.matches("#size") && key === "Enter") return void focus();
    const isElsewhere = target.matches(`${controlled ? "" : "select, "}input:not(#filter, [type=checkbox], [type=range])`);
    const pressesControl = target.matches("button, input:not(#filter)") && /^(Enter| |Arrow.*)$/.test(key);
    if (isElsewhere || (pressesControl && !(target.matches("button") && ARROWS[key]))) return;
    const action = controlled ? withControl(event, actions) : plain(event, actions);
    if (action) {
      event.preventDefault();
      // A key that is held down must not answer questions that nobody has seen.
      if (!event.repeat || REPEATING.includes(key) || (event.shiftKey && ARROWS[key])) action();
    } else if (key.length === 1 && !controlled) {
      if (viewOf(question).by === "click") event.preventDefault();
      else picker.input.focus();
    }
  });
  document.addEventListener("keyup", ({ key }) => key === " " && stage.peek(false));
  addEventListener("blur", () => stage.peek(false));
  byId("work").addEventListener("click", ({ target, detail }) => {
    if (detail && !target.closest("#standing label, label:has(#size)")) focus();
  });
}
