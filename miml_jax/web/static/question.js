// The question on the screen: its words, its marks on the photo, and the work done on it so far.

import * as clock from "./clock.js";
import { byId, chip, make } from "./dom.js";
import { fromRuns, outlines } from "./labels.js";
import { Painter } from "./painter.js";
import { Sketch } from "./sketch.js";
import * as stage from "./stage.js";

const tools = [...byId("tools").children];
export let question = null;
export let painter = null;
let tool = 0;

function wording(classes) {
  if (!question) return ["Nothing is left to ask", "Check the masks in the gallery, or export them."];
  if (question.kind === "region") return ["What is the outlined region?", "Name what covers most of it."];
  if (question.kind === "point") return ["What is at the cross?", "Name the pixel at its very centre."];
  if (question.kind === "example") {
    return ["Click on an example", "Of", chip(classes[question.sought]), "in this image, or in one of those below."];
  }
  if (question.kind === "fix") return ["Fix what is wrong", "Pick the right class, and draw a short stroke inside a mistake."];
  if (question.kind === "segmentation") {
    const prompt = question.correction ? "Correct this mask" : "Label the whole image";
    return [prompt, "Pick a class, then click or drag over what is wrong."];
  }
  if (!question.named.length) return ["Name an object in this image", "Any one will do."];
  return ["Name another object", "So far:", ...question.named.map((label) => chip(classes[label]))];
}

export function useTool(index) {
  tool = (index + tools.length) % tools.length;
  tools.forEach((button, at) => (button.ariaPressed = at === tool));
  if (painter) painter.tool = tool;
  stage.redraw();
}

export const nextTool = (by) => useTool(tool + by);

// So that a reload, or a look at the gallery, loses neither the strokes nor the seconds.
export function keepDraft() {
  if (!question || question.correction) return;
  const draft = { key: question.key, seconds: clock.seconds(), ...painter?.reply() };
  sessionStorage.setItem("draft", JSON.stringify(draft));
}

function painterFor(asked, draft) {
  if (asked?.kind === "segmentation") return new Painter(draft.labels ?? asked.undone ?? asked.guess, asked.parts);
  if (asked?.kind === "fix") return new Sketch(asked.size, asked.guess, draft.strokes);
  return asked?.kind === "example" ? new Sketch(asked.size) : null;
}

async function loadCloseUp(asked) {
  const image = Object.assign(byId("close-up").cloneNode(), { hidden: !asked?.place });
  if (asked?.place) {
    image.src = `/close-up/${asked.picture}/${asked.place.join("/")}`;
    await image.decode();
  }
  return image;
}

// An example may come from any image, so the likeliest few are a click away.
function offerImages(asked) {
  const { picture, name, size, others } = asked ?? {};
  const buttons = (others ? [{ picture, name, size }, ...others] : []).map((image) => {
    const button = make("button", { title: image.name }, make("img", { src: `/photo/${image.picture}`, alt: image.name }));
    button.ariaPressed = image.picture === picture;
    button.onclick = async () => {
      const photo = await stage.load(image.picture);
      if (question !== asked) return;
      Object.assign(question, image);
      painter = new Sketch(image.size);
      buttons.forEach((other) => (other.ariaPressed = other === button));
      byId("file").textContent = image.name;
      stage.show(photo);
    };
    return button;
  });
  byId("elsewhere").replaceChildren(...buttons);
  byId("elsewhere").hidden = !others;
}

export async function present(asked, picker) {
  const [photo, closeUp] = await Promise.all([asked && stage.load(asked.picture), loadCloseUp(asked)]);
  const kept = JSON.parse(sessionStorage.getItem("draft"));
  const draft = asked && kept?.key === asked.key ? kept : {};
  const whole = asked?.kind === "segmentation";
  question = asked;
  painter = painterFor(asked, draft);
  useTool(tool);
  clock.reset(draft.seconds);

  const [prompt, ...hint] = wording(picker.classes);
  byId("prompt").textContent = prompt;
  byId("hint").replaceChildren(...hint);
  byId("file").textContent = asked?.name ?? "";
  byId("tools").hidden = !whole;
  byId("skip").firstChild.textContent = asked?.correction ? "Cancel" : "Skip";
  const peek = "Hold Space to see the bare photo";
  const pick = `Right-click picks a class · ${peek}`;
  const keys = { region: peek, fix: pick, segmentation: `[ ] change the tool · ${pick}` };
  byId("keys").textContent = keys[asked?.kind] ?? "";
  Object.assign(byId("work").dataset, { kind: asked?.kind ?? "", key: asked?.key ?? "" });
  stage.canvas.classList.toggle("painting", Boolean(painter));
  byId("close-up").replaceWith(closeUp);
  offerImages(asked);

  const outline = asked?.outline && outlines(fromRuns(asked.outline)).get(1);
  stage.show(photo, () => {
    if (outline) stage.spotlight(outline);
    else if (asked.place) stage.cross((asked.place[1] + 0.5) / asked.size[1], (asked.place[0] + 0.5) / asked.size[0]);
    else painter?.draw(picker.classes);
  });
  const likeliest = asked?.chances.indexOf(Math.max(...asked.chances));
  picker.ask(asked, asked?.sought ?? (painter ? likeliest : (asked?.guess ?? null)));
}

tools.forEach((button, at) => (button.onclick = () => useTool(at)));
addEventListener("pagehide", keepDraft);
