// The editor's tool, brush size and opacity, which stay through a reload and from one image to the next.

import { byId } from "./dom.js";
import { ofTab } from "./memory.js";

const buttons = [...byId("tools").children];
const LARGEST = 2000;

export const settings = { tool: "brush", size: null, opacity: 0.45, follow: true };
let onChange = () => {};
export const watch = (listener) => (onChange = listener);

function set(changes) {
  Object.assign(settings, changes);
  buttons.forEach((button) => (button.ariaPressed = button.value === settings.tool));
  byId("frame").dataset.tool = settings.tool;
  if (document.activeElement !== byId("size")) byId("size").value = settings.size;
  [byId("opacity").value, byId("follow").checked] = [settings.opacity, settings.follow];
  ofTab.set("toolbar", settings);
  onChange(changes);
}

export const restore = () => set(ofTab.get("toolbar") ?? {});

export const setSize = (size) => set({ size: Math.min(Math.max(Math.round(size) || 1, 1), LARGEST) });
export const growSize = (by) => setSize(settings.size + by * Math.max(1, settings.size / (by > 0 ? 3 : 4)));

const setTool = (tool) => set({ tool });

// A question may choose the tool. The person's own is back with the next editor.
export const lendTool = (tool) => set({ tool, own: settings.own ?? settings.tool });
export const OBJECT_TOOLS = ["split", "join", "remove"];

export function nextTool(by) {
  const tools = buttons.filter((button) => !button.hidden).map((button) => button.value);
  setTool(tools.at((tools.indexOf(settings.tool) + by) % tools.length));
}

// Hides the tools that an editor lacks.
export function offerAllBut(lacking) {
  if (settings.own) set({ tool: settings.own, own: null });
  buttons.forEach((button) => (button.hidden = lacking.includes(button.value)));
  if (lacking.includes(settings.tool)) setTool("brush");
}

buttons.forEach((button) => (button.onclick = () => set({ tool: button.value })));
byId("size").oninput = ({ target }) => setSize(target.valueAsNumber);
byId("size").onblur = () => set({});
byId("opacity").oninput = ({ target }) => set({ opacity: target.valueAsNumber });
byId("follow").onchange = ({ target }) => set({ follow: target.checked });
