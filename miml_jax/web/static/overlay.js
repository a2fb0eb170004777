// Tints the part of the photo that is in view. The work follows the screen's size, not the image's.

import { context, view } from "./stage.js";

const LITTLE_ENDIAN = new Uint8Array(Uint32Array.of(1).buffer)[0] === 1;

export function ink(colour, opacity) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  const bytes = [red, green, blue, Math.round(255 * Math.min(opacity, 1))];
  return new DataView(Uint8Array.from(bytes).buffer).getUint32(0, LITTLE_ENDIAN);
}

export class Overlay {
  #drawnFor = null;
  #sheet = document.createElement("canvas");

  // `readRow(y, columns, codes)` writes a code for each of those columns of the image's row.
  // `inks()` gives the colours of the codes: {inside, edge}.
  constructor(size, readRow, inks) {
    Object.assign(this, { size, readRow, inks });
  }

  refresh() {
    this.#drawnFor = null;
  }

  draw() {
    const [left, top] = [view.left, view.top].map((at) => Math.max(0, Math.round(at)));
    const width = Math.min(view.width, Math.round(view.left + this.size[1] * view.scale)) - left;
    const height = Math.min(view.height, Math.round(view.top + this.size[0] * view.scale)) - top;
    if (width <= 0 || height <= 0) return;
    if (this.#drawnFor !== (this.#drawnFor = JSON.stringify(view))) this.#render(left, top, width, height);
    context.drawImage(this.#sheet, left, top);
  }

  #render(left, top, width, height) {
    const under = (at, start, length) => Math.min(Math.max(Math.floor((at + 0.5 - start) / view.scale), 0), length - 1);
    const columns = Int32Array.from({ length: width }, (_, x) => under(left + x, view.left, this.size[1]));
    const codes = new Uint16Array(width * height);
    for (let y = 0, last = -1; y < height; y++) {
      const row = under(top + y, view.top, this.size[0]);
      if (row === last) codes.copyWithin(y * width, (y - 1) * width, y * width);
      else this.readRow((last = row), columns, codes.subarray(y * width, (y + 1) * width));
    }
    const image = new ImageData(width, height);
    const [pixels, { inside, edge }] = [new Uint32Array(image.data.buffer), this.inks()];
    for (let y = 0, at = 0; y < height; y++) {
      const [up, down] = [y ? width : 0, y < height - 1 ? width : 0];
      for (let x = 0; x < width; x++, at++) {
        const code = codes[at];
        const plain = codes[at - up] === code && codes[at + down] === code &&
          (x === 0 || codes[at - 1] === code) && (x === width - 1 || codes[at + 1] === code);
        pixels[at] = plain ? inside[code] : edge[code];
      }
    }
    Object.assign(this.#sheet, { width, height }).getContext("2d").putImageData(image, 0, 0);
  }
}
