// Shows the photo at any zoom, with a question's marks over it. Places are in the image's pixels.

import { loadImage } from "./api.js";
import { byId } from "./dom.js";

const MARGIN = 12;
const TILE = 512;
const TILES_KEPT = 120;
const IN_VIEW = 0.7; // the share of the frame that a box fills after closing in
const CLOSEST = 48; // screen pixels for one of the image's

export const frame = byId("frame");
const canvas = byId("canvas");
export const context = canvas.getContext("2d");
export const view = { scale: 1, left: 0, top: 0, width: 0, height: 0 };
const tiles = new Map();
let shown = null; // {picture, size, photo}
let marks = null;
let fitted = true;
let focused = null; // a box to close in on, as soon as the frame has a size
let peeking = false;
let queued = false;
let heldAt = null; // the frame's place on the screen, while a stroke is being drawn

export const toImage = ([x, y]) => [(x - view.left) / view.scale, (y - view.top) / view.scale];
export const toScreen = ([x, y]) => [view.left + x * view.scale, view.top + y * view.scale];

const fittingScale = () =>
  Math.max(1e-4, Math.min((view.width - 2 * MARGIN) / shown.size[1], (view.height - 2 * MARGIN) / shown.size[0]));

// Keeps the photo in the frame: centred along a side that fits, and else reaching its middle.
function settle() {
  Object.assign(view, { width: frame.clientWidth, height: frame.clientHeight });
  if (!shown) return;
  if (heldAt) return keepStill();
  if (fitted) view.scale = fittingScale();
  else if (focused && view.width) {
    const [top, left, height, width] = focused;
    const scale = Math.max(fittingScale(), IN_VIEW * Math.min(view.width / width, view.height / height));
    Object.assign(view, { scale, left: view.width / 2 - scale * (left + width / 2), top: view.height / 2 - scale * (top + height / 2) });
    focused = null;
  }
  const place = (at, room, length) =>
    fitted ? (room - length) / 2 : Math.min(Math.max(at, room / 2 - length), room / 2);
  view.left = place(view.left, view.width, shown.size[1] * view.scale);
  view.top = place(view.top, view.height, shown.size[0] * view.scale);
  return showView();
}

// Whatever moves the frame, the photo stays under the pointer.
function keepStill() {
  const { left, top } = frame.getBoundingClientRect();
  Object.assign(view, { left: view.left + heldAt.left - left, top: view.top + heldAt.top - top });
  heldAt = { left, top };
  showView();
}

export function holdStill(isHeld) {
  if (isHeld === Boolean(heldAt)) return;
  heldAt = isHeld ? frame.getBoundingClientRect() : null;
  settle();
}

function showView() {
  const box = { left: view.left, top: view.top, width: shown.size[1] * view.scale, height: shown.size[0] * view.scale };
  for (const [side, length] of Object.entries(box)) byId("picture").style[side] = `${length}px`;
  byId("zoom-fit").textContent = `${Math.round(100 * view.scale)}%`;
  redraw();
}

export function show(image, drawMarks = marks, keepZoom = false) {
  fitted ||= !keepZoom || image?.picture !== shown?.picture;
  [shown, marks, focused] = [image, drawMarks, null];
  settle();
  draw();
}

export function zoom(factor, [x, y] = [view.width / 2, view.height / 2]) {
  if (!shown) return;
  const scale = Math.min(Math.max(view.scale * factor, fittingScale()), Math.max(CLOSEST, fittingScale()));
  const grown = scale / view.scale;
  fitted = scale <= fittingScale();
  Object.assign(view, { scale, left: x - grown * (x - view.left), top: y - grown * (y - view.top) });
  settle();
}

export function pan(across, down) {
  Object.assign(view, { left: view.left + across, top: view.top + down });
  settle();
}

export function fit() {
  fitted = true;
  settle();
}

// A box is its top, left, height and width. Some of its surroundings stay in view.
export function closeIn(box) {
  [focused, fitted] = [box, false];
  settle();
}

export function reveal(place) {
  const [x, y] = toScreen(place);
  if (x < 0 || y < 0 || x > view.width || y > view.height) pan(view.width / 2 - x, view.height / 2 - y);
}

export const isPeeking = () => peeking;

export function peek(on) {
  byId("peek").ariaPressed = peeking = on;
  redraw();
}

export function redraw() {
  if (!queued) requestAnimationFrame(draw);
  queued = true;
}

// A path in the frame's own pixels, edged in black so that it shows on any photo.
export function line(path, colour = "#ffd74a", width = 2) {
  for (const [strokeStyle, lineWidth] of [["#000a", width + 2], [colour, width]]) {
    Object.assign(context, { strokeStyle, lineWidth, lineJoin: "round", lineCap: "round" });
    context.stroke(path);
  }
}

export function dot(place, colour, radius) {
  const path = new Path2D();
  path.arc(...toScreen(place), radius, 0, 2 * Math.PI);
  line(path, "#fff", 2);
  context.fillStyle = colour;
  context.fill(path);
}

export function dimAround([top, left, height, width]) {
  const [square, rest] = [new Path2D(), new Path2D()];
  square.rect(...toScreen([left, top]), width * view.scale, height * view.scale);
  rest.rect(0, 0, view.width, view.height);
  rest.addPath(square);
  context.fillStyle = "#14161b80";
  context.fill(rest, "evenodd");
  line(square);
}

// A cross that leaves bare the pixel that it points at.
export function cross([row, column]) {
  const [[x, y], gap, path] = [toScreen([column + 0.5, row + 0.5]), Math.max(6, view.scale), new Path2D()];
  for (const [u, v] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    path.moveTo(x + gap * u, y + gap * v);
    path.lineTo(x + (gap + 16) * u, y + (gap + 16) * v);
  }
  line(path, undefined, 3);
}

// The rows and columns of the squares, `side` of the image's pixels wide, that are in view.
export function squaresInView(side) {
  const [[left, top], [right, bottom]] = [toImage([0, 0]), toImage([view.width, view.height])];
  const squares = [];
  for (let row = Math.max(0, Math.floor(top / side)); row * side < Math.min(bottom, shown.size[0]); row++) {
    for (let column = Math.max(0, Math.floor(left / side)); column * side < Math.min(right, shown.size[1]); column++) {
      squares.push([row, column]);
    }
  }
  return squares;
}

function tileAt(path) {
  if (!tiles.has(path)) {
    tiles.set(path, null);
    if (tiles.size > TILES_KEPT) tiles.delete(tiles.keys().next().value);
    const arrived = (tile) => tiles.set(path, tile) && redraw();
    loadImage(path).then(arrived, () => setTimeout(() => tiles.delete(path), 2000));
  }
  return tiles.get(path);
}

function drawTiles() {
  const level = Math.max(0, Math.floor(-Math.log2(view.scale * devicePixelRatio)));
  const shrink = 2 ** level;
  if (shown.size[1] / shrink < shown.photo.width) return;
  for (const [row, column] of squaresInView(TILE * shrink)) {
    const tile = tileAt(`/tile/${shown.picture}/${level}/${row}/${column}`);
    const corner = toScreen([column * TILE * shrink, row * TILE * shrink]);
    if (tile) context.drawImage(tile, ...corner, tile.width * shrink * view.scale, tile.height * shrink * view.scale);
  }
}

function draw() {
  queued = false;
  canvas.width = view.width * devicePixelRatio;
  canvas.height = view.height * devicePixelRatio;
  if (!shown || !view.width) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { imageSmoothingQuality: "high", imageSmoothingEnabled: fitted || view.scale < 4 });
  context.drawImage(shown.photo, view.left, view.top, shown.size[1] * view.scale, shown.size[0] * view.scale);
  if (!fitted) drawTiles();
  if (!peeking) marks?.();
}

new ResizeObserver(settle).observe(frame);
byId("zoom-in").onclick = () => zoom(2);
byId("zoom-out").onclick = () => zoom(0.5);
byId("zoom-fit").onclick = fit;
byId("peek").onclick = () => peek(!peeking);
