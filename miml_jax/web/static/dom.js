// Names come from users, so elements are built from text and never from markup.

export const byId = (id) => document.getElementById(id);

export const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

// A name as the server tells it from others: without capitals and spacing.
export const plain = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();

// For searching alone: without accents too. The vowel signs of Indic scripts are none.
export const fold = (text) => plain(text).normalize("NFD").replace(/[\u0300-\u036f]/g, "");

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function swatch(colour) {
  const element = make("span", { className: "swatch" });
  element.style.background = colour;
  return element;
}

export const chip = ({ name, colour }, tag = "span") =>
  make(tag, { className: "chip" }, swatch(colour), name);

let fading;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => byId("toast").replaceChildren(), 5000);
}
