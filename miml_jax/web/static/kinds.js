// The page's view of each kind of question: its words, and how it is answered.
// `by` is "label", "click", "strokes", "mask", "outline" or "dots". `words` gives the prompt and then the hint.

const pixel = "Name the pixel at its very centre.";
const IOU = "IoU is the area on which a mask and the truth agree, over the area of both together: 1 is perfect.";

export const VIEWS = {
  point: {
    by: "label", noun: "a point", only: "points only",
    words: ({ check }) => (check ? ["Check: what is at the cross?", `${pixel} The model does not learn from this. ${IOU}`] : ["What is at the cross?", pixel]),
  },
  example: {
    by: "click", noun: "an example", only: "examples only", none: (absent) => `“no ${absent} here”`,
    words: ({ sought }, chipOf) => ["Click on an example", "Of", chipOf(sought), "in this image, or in one of those below."],
  },
  fix: {
    by: "strokes", noun: "strokes", only: "corrections only", none: () => "“the mask is right”",
    words: () => ["Fix what is wrong", "Pick the right class, and draw a short stroke inside a mistake."],
  },
  tag: {
    by: "label", noun: "a tag", only: "objects only", namesOnce: true, none: (absent) => (absent ? "“nothing more”" : "“can’t tell”"),
    words: ({ named }, chipOf) => (named.length ? ["Name another object", "So far:", ...named.map(chipOf)] : ["Name an object in this image", "Any one will do."]),
  },
  region: {
    by: "label", noun: "a region", only: "regions only", unsure: "Mixed, or can’t tell",
    words: () => ["What is the outlined region?", "Name what covers most of it."],
  },
  segmentation: {
    by: "mask", noun: "a mask", only: "whole images only",
    words: ({ correction }) => [correction ? "Correct this mask" : "Label the whole image", "Pick a class and draw. The mask follows your strokes."],
  },
  window: {
    by: "mask", noun: "a window", only: "windows only",
    words: () => ["Label the square", "Pick a class and draw until all in the square is right. The rest is not stored."],
  },
  outline: {
    by: "outline", noun: "an outline", only: "outlines only", ofObjects: true, none: () => "“no object here”",
    words: () => ["Outline the object at the cross", "Take a suggested outline, or draw one."],
  },
  dots: {
    by: "dots", noun: "dots", only: "dots only", ofObjects: true, none: () => "“no object here”",
    words: ({ check }) => [`${check ? "Check: dot" : "Dot"} each object`, `Click once in each one whose centre is in the frame.${check ? " The model does not learn from this." : ""}`],
  },
};

export const KINDS = Object.keys(VIEWS);
export const MASK = KINDS.find((kind) => VIEWS[kind].by === "mask");
export const OUTLINE = KINDS.find((kind) => VIEWS[kind].by === "outline");
export const viewOf = (asked) => VIEWS[asked?.kind] ?? {};
export const isPainted = (answer) => answer.drawn && ["strokes", "mask"].includes(viewOf(answer).by);
