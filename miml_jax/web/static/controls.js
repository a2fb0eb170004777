// Keys and the pointer. The text box keeps the focus, so that typing always finds a class.

import { byId } from "./dom.js";
import { NEW_CLASS } from "./picker.js";
import { nextTool, painter, question } from "./question.js";
import { canvas, peek } from "./stage.js";

// On a tablet, the focus would raise the keyboard over the picture.
export const focus = () => matchMedia("(pointer: coarse)").matches || byId("filter").focus();

function actionFor({ key, shiftKey, ctrlKey, metaKey, altKey }, picker, actions) {
  if ((ctrlKey && !altKey) || metaKey) return key === "z" && !picker.typed && actions.undo;
  if (key === "Enter") return shiftKey && picker.typed ? () => actions.pick(NEW_CLASS) : actions.confirm;
  if (key === "ArrowDown" || key === "ArrowUp") return () => picker.step(key === "ArrowUp" ? -1 : 1);
  if (picker.typed) return key === "Escape" && (() => picker.choose(picker.chosen));
  const row = picker.shortcut(key);
  if (row) return () => actions.pick(row.label);
  return {
    ArrowLeft: actions.undo,
    ArrowRight: actions.skip,
    Escape: question?.correction && actions.skip,
    " ": () => peek(true),
    "[": painter && (() => nextTool(-1)),
    "]": painter && (() => nextTool(1)),
  }[key];
}

export function listen(picker, actions) {
  document.addEventListener("keydown", (event) => {
    if (byId("work").hidden || document.querySelector("dialog[open]") || event.isComposing) return;
    const pressesControl = event.target.matches("button") && ["Enter", " "].includes(event.key);
    if (pressesControl || event.target.matches("select")) return;
    const action = actionFor(event, picker, actions);
    if (action) {
      event.preventDefault();
      // A key that is held down must not answer questions that nobody has seen.
      if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(event.key)) action();
    } else if (event.key.length === 1 && !event.ctrlKey && !event.metaKey) {
      picker.input.focus();
    }
  });
  document.addEventListener("keyup", ({ key }) => key === " " && peek(false));
  addEventListener("blur", () => peek(false));
  byId("work").addEventListener("click", ({ target, detail }) => {
    if (detail && !target.closest("label")) focus();
  });

  canvas.onpointerdown = (event) => {
    if (!painter || byId("work").ariaBusy === "true") return;
    if (event.button === 2) return picker.choose(painter.labelAt(event) ?? picker.chosen);
    if (picker.typed && Number.isInteger(picker.highlighted)) picker.choose(picker.highlighted);
    canvas.setPointerCapture(event.pointerId);
    painter.press(event, question.sought ?? picker.chosen);
  };
  canvas.onpointermove = (event) => painter?.move(event, picker.chosen);
  canvas.onpointerup = canvas.onpointercancel = () => {
    painter?.release();
    picker.onChange();
    if (question?.kind === "example" && painter.strokes.length) actions.confirm();
  };
  canvas.onpointerleave = () => painter?.leave();
  canvas.oncontextmenu = () => !painter;
}
