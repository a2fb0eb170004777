// Sorts the pointers on the photo into drawing, tapping, panning and pinching.
//
// One pointer draws. A second finger that lands with the first makes a pinch, and takes the stroke
// back; one that lands later is a resting hand. Once a pen has been seen, fingers never draw.

import * as stage from "./stage.js";

const PINCH_MS = 350;
const TAP_PX = 6;
const PALM_PX = 60;

const movers = new Map(); // the places of the pointers that pan and pinch, by id
let drawer = null; // {id, type, start, last, time}
let tap = null;
let sawPen = false;

function placeOf({ clientX, clientY }) {
  const box = stage.frame.getBoundingClientRect();
  return [clientX - box.left, clientY - box.top];
}

const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);

function moveView(id, place) {
  const middleAndSpan = () => {
    const [one, other = one] = movers.values();
    return [[(one[0] + other[0]) / 2, (one[1] + other[1]) / 2], distance(one, other)];
  };
  const [from, before] = middleAndSpan();
  movers.set(id, place);
  const [to, after] = middleAndSpan();
  if (before && after) stage.zoom(after / before, from);
  stage.pan(to[0] - from[0], to[1] - from[1]);
}

// `hand()` gives what draws just now, if anything does. `onTap` and `onPick` get the image's pixel.
export function listen({ hand, onTap, onPick }) {
  const { frame } = stage;

  function press(event) {
    const [place, id, type] = [placeOf(event), event.pointerId, event.pointerType];
    sawPen ||= type === "pen";
    if (type === "touch" && Math.max(event.width, event.height) > PALM_PX) return;
    if (event.button === 2) return onPick(stage.toImage(place));
    if (drawer) {
      const justBegun = event.timeStamp - drawer.time < PINCH_MS || distance(drawer.start, drawer.last) < TAP_PX;
      if (drawer.type !== "touch" || (type === "touch" && !justBegun)) return;
      hand()?.cancel();
      movers.set(drawer.id, drawer.last);
      drawer = null;
    }
    if (type !== "touch") movers.clear();
    frame.setPointerCapture(id);
    if (hand() && !event.button && !movers.size && !(type === "touch" && sawPen)) {
      drawer = { id, type, start: place, last: place, time: event.timeStamp };
      return hand().press(stage.toImage(place));
    }
    tap = movers.size || event.button ? null : place;
    movers.set(id, place);
  }

  function move(event) {
    const place = placeOf(event);
    if (movers.has(event.pointerId)) {
      if (tap && distance(tap, place) <= TAP_PX) return;
      tap = null;
      moveView(event.pointerId, place);
    } else if (drawer?.id === event.pointerId) {
      drawer.last = place;
      const steps = event.getCoalescedEvents?.() ?? [];
      for (const step of steps.length ? steps : [event]) hand()?.move(stage.toImage(placeOf(step)));
    } else if (event.pointerType !== "touch") {
      hand()?.hover(stage.toImage(place));
    }
  }

  function release({ pointerId, type }) {
    if (drawer?.id === pointerId) {
      drawer = null;
      hand()?.[type === "pointerup" ? "release" : "cancel"]();
    } else if (movers.delete(pointerId) && tap && type === "pointerup") {
      onTap(stage.toImage(tap));
    }
    tap = null;
  }

  function wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    stage.zoom(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.003)), placeOf(event)); // Ctrl: a touchpad's pinch
  }

  Object.assign(frame, { onpointerdown: press, onpointermove: move, onpointerup: release, onpointercancel: release });
  frame.onpointerleave = () => hand()?.hover(null);
  frame.oncontextmenu = () => false;
  frame.addEventListener("wheel", wheel, { passive: false });
}
