// Shows the photo as large as it fits, with a question's marks over it.

import { byId } from "./dom.js";

const MARGIN = 24;

export const canvas = byId("canvas");
const context = canvas.getContext("2d");
let photo = null;
let marks = null;
let peeking = false;
let queued = false;

export async function load(picture) {
  const image = new Image();
  image.src = `/photo/${picture}`;
  await image.decode();
  return image;
}

export function show(image, drawMarks) {
  [photo, marks] = [image, drawMarks];
  draw();
}

export function peek(on) {
  peeking = on;
  redraw();
}

export function redraw() {
  if (!queued) requestAnimationFrame(draw);
  queued = true;
}

function scaled(path) {
  const result = new Path2D();
  result.addPath(path, new DOMMatrix().scale(canvas.width, canvas.height));
  return result;
}

export function fill(path, colour, opacity) {
  Object.assign(context, { fillStyle: colour, globalAlpha: opacity });
  context.fill(scaled(path), "evenodd");
}

export function stroke(path, colour, width, opacity = 1) {
  const lineWidth = width * devicePixelRatio;
  Object.assign(context, { strokeStyle: colour, globalAlpha: opacity, lineWidth });
  context.stroke(scaled(path));
}

export function spotlight(path) {
  const outside = new Path2D(path);
  outside.rect(0, 0, 1, 1);
  fill(outside, "#14161b", 0.5);
  stroke(path, "#000", 5.5, 0.55);
  stroke(path, "#ffd74a", 3);
}

// A cross that leaves bare the pixel that it points at. Its place is in shares of the picture.
export function cross(x, y) {
  const [across, down] = [devicePixelRatio / canvas.width, devicePixelRatio / canvas.height];
  const path = new Path2D();
  for (const [u, v] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    path.moveTo(x + 6 * u * across, y + 6 * v * down);
    path.lineTo(x + 22 * u * across, y + 22 * v * down);
  }
  stroke(path, "#000", 5.5);
  stroke(path, "#ffd74a", 3);
}

function draw() {
  queued = false;
  canvas.hidden = !photo;
  if (!photo) return;
  const { clientWidth, clientHeight } = byId("frame");
  const scale = Math.min(
    (clientWidth - MARGIN) / photo.width,
    (clientHeight - MARGIN) / photo.height,
  );
  if (scale <= 0) return;
  for (const side of ["width", "height"]) {
    canvas.style[side] = `${Math.ceil(scale * photo[side])}px`;
    canvas[side] = Math.ceil(scale * photo[side]) * devicePixelRatio;
  }
  Object.assign(context, { imageSmoothingQuality: "high", lineJoin: "round", lineCap: "round" });
  context.drawImage(photo, 0, 0, canvas.width, canvas.height);
  if (!peeking) marks?.();
}

new ResizeObserver(redraw).observe(byId("frame"));
