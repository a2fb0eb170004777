// Sorts the pointers on the photo into drawing, tapping, panning and pinching.
//
//   state     on                                                         becomes
//   waiting   a mouse or a pen presses, or one finger goes far           using
//             a finger goes far that landed together with another        pinching
//   using     a finger joins one that pans                               pinching
//             its pointer lifts                                          waiting
//   pinching  the last of its fingers lifts                              waiting
//
// While waiting, the newest finger has the tool on trial, so that its stroke shows at once. A touch
// that is wide, or is down while another is in use, is a resting hand until it lifts.

import * as stage from "./stage.js";

const TOGETHER_MS = 250;
const REST_MS = 700; // for which a touch that has not gone far lies still, if it is a hand
const TAP_PX = 6;
const FAR_PX = 30; // more than a hand slides as it settles
const PALM_PX = 60;

const contacts = new Map(); // by id: {type, path, landed, moved, isResting}
let state = { name: "waiting" }; // with the `user` of a `tool`, or the `pair` that pinches
let sawPen = false;

function placeOf({ clientX, clientY }) {
  const box = stage.frame.getBoundingClientRect();
  return [clientX - box.left, clientY - box.top];
}

const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
const last = ({ path }) => path.at(-1);
const reach = ({ path }) => Math.max(...path.map((place) => distance(path[0], place)));
const isPalm = ({ pointerType, width, height }) => pointerType === "touch" && Math.max(width, height) > PALM_PX;
const fingers = () => [...contacts.values()].filter(({ isResting }) => !isResting);

// The view follows one or two places.
function moveView(before, after) {
  const middleAndSpan = ([one, other = one]) => [[(one[0] + other[0]) / 2, (one[1] + other[1]) / 2], distance(one, other)];
  const [[from, narrow], [to, wide]] = [before, after].map(middleAndSpan);
  if (narrow && wide) stage.zoom(wide / narrow, from);
  stage.pan(to[0] - from[0], to[1] - from[1]);
}

// A tool has `press`, `move`, `release` and `cancel`, and takes places in the frame.
function panning(onTap, slack) {
  let [from, isTap] = [null, true];
  return {
    pans: true,
    press: (place) => (from = place),
    move(place) {
      if ((isTap &&= distance(from, place) <= slack)) return;
      moveView([from], [(from = place)]);
    },
    release: () => isTap && onTap?.(stage.toImage(from)),
    cancel() {},
  };
}

const drawing = (editor) => ({
  press: (place) => editor.press(stage.toImage(place)),
  move: (place) => editor.move(stage.toImage(place)),
  release: () => editor.release(),
  cancel: () => editor.cancel(),
});

// Whoever had the tool loses it, and its stroke is taken back.
function become(name, more = {}) {
  if (state.tool !== more.tool) state.tool?.cancel();
  state = { name, ...more };
  const inUse = state.pair ?? [state.user];
  if (name !== "waiting") contacts.forEach((contact) => (contact.isResting = !inUse.includes(contact)));
  stage.holdStill(Boolean(state.tool) && !state.tool.pans);
}

// `hand()` gives what draws just now, if anything does. `onTap` and `onPick` get the image's pixel.
export function listen({ hand, onTap, onPick }) {
  const { frame } = stage;

  // Once a pen has been seen, fingers never draw.
  function giveTool(name, user, button = 0) {
    const isTouch = user.type === "touch";
    const editor = !button && !(isTouch && sawPen) && hand();
    const tool = editor ? drawing(editor) : panning(button ? null : onTap, isTouch ? 2 * TAP_PX : TAP_PX);
    become(name, { user, tool });
    tool.press(user.path[0]);
    user.path.slice(1).forEach(tool.move);
  }

  const companions = (one) => fingers().filter((other) => other !== one && Math.abs(other.landed - one.landed) < TOGETHER_MS);

  function decide(finger) {
    const others = companions(finger);
    if (others.length > 1) return [finger, ...others].forEach((one) => (one.isResting = true));
    if (!others.length) return state.user === finger ? become("using", { user: finger, tool: state.tool }) : giveTool("using", finger);
    const pair = [finger, ...others];
    become("pinching", { pair });
    return moveView(pair.map(({ path }) => path[0]), pair.map(last));
  }

  function press(event) {
    const { pointerId, pointerType: type, button, timeStamp } = event;
    sawPen ||= type === "pen";
    if (button === 2) return onPick(stage.toImage(placeOf(event)));
    const contact = { type, path: [placeOf(event)], landed: timeStamp, moved: timeStamp, isResting: isPalm(event) };
    contacts.set(pointerId, contact);
    frame.setPointerCapture(pointerId);
    if (type !== "touch") return giveTool("using", contact, button);
    if (contact.isResting) return undefined;
    if (state.name === "waiting") return companions(contact).length ? become("waiting") : giveTool("waiting", contact);
    const inUse = state.pair ?? [state.user];
    const joins = inUse.length === 1 && inUse[0].type === "touch" && (state.pair || state.tool.pans || companions(contact).length);
    return joins ? become("pinching", { pair: [...inUse, contact] }) : (contact.isResting = true);
  }

  function move(event) {
    const contact = contacts.get(event.pointerId);
    if (!contact) return event.pointerType === "touch" || hand()?.hover(stage.toImage(placeOf(event)));
    if (isPalm(event) && !state.pair?.includes(contact)) {
      contact.isResting = true;
      if (state.user === contact) become("waiting");
    }
    if (contact.isResting) return undefined;
    const [before, steps] = [state.pair?.map(last), event.getCoalescedEvents?.() ?? []];
    for (const place of (steps.length ? steps : [event]).map(placeOf)) {
      if (distance(place, last(contact)) > 1) contact.moved = event.timeStamp;
      contact.path.push(place);
      if (state.user === contact) state.tool.move(place);
    }
    if (state.pair) return moveView(before, state.pair.map(last));
    return state.name === "waiting" && reach(contact) > FAR_PX && decide(contact);
  }

  function release({ pointerId, type, timeStamp }) {
    const contact = contacts.get(pointerId);
    contacts.delete(pointerId);
    if (state.pair?.includes(contact)) {
      const pair = state.pair.filter((finger) => finger !== contact);
      if (pair.length) become("pinching", { pair });
      else become("waiting");
    } else if (contact && state.user === contact) {
      const [{ tool }, hasRested] = [state, state.name === "waiting" && timeStamp - contact.moved > REST_MS];
      if (type !== "pointerup" || hasRested) return become("waiting");
      fingers().forEach((other) => (other.isResting = true));
      state.tool = undefined;
      become("waiting");
      tool.release();
    }
    return undefined;
  }

  function wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    stage.zoom(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.003)), placeOf(event)); // Ctrl: a touchpad's pinch
  }

  for (const [name, listener] of Object.entries({ down: press, move, up: release, cancel: release })) frame.addEventListener(`pointer${name}`, listener);
  frame.onpointerleave = () => hand()?.hover(null);
  frame.oncontextmenu = () => false;
  frame.addEventListener("wheel", wheel, { passive: false });
}

// The mouse, a pen or a finger has a tool.
export const isAtWork = () => Boolean(state.tool);
