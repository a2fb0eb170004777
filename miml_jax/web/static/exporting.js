// The export dialog.

import { request, unanswered } from "./api.js";
import * as dialogs from "./dialogs.js";
import { byId, make } from "./dom.js";
import * as drafts from "./drafts.js";

const buttons = [...document.querySelectorAll("#export [data-format]")];

async function download({ format }) {
  const status = byId("exporting");
  status.textContent = "Labelling every image. A large folder takes a few minutes.";
  buttons.forEach((button) => (button.disabled = true));
  try {
    const response = await request(`/api/export/${format}${byId("name-people").checked ? "?people" : ""}`);
    const [, file] = response.headers.get("Content-Disposition").split("filename=");
    const href = URL.createObjectURL(await response.blob().catch(unanswered));
    make("a", { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    const { count, names } = JSON.parse(response.headers.get("Miml-Left-Out"));
    const more = count > names.length ? ` and ${count - names.length} more` : "";
    const without = `It leaves out ${names.join(", ")}${more}: moved, renamed or edited. Restart the server to read the folder again.`;
    status.textContent = `${file} is in your downloads. ${count ? without : ""}`;
  } catch (error) {
    status.textContent = error.message;
  }
  buttons.forEach((button) => (button.disabled = false));
}

buttons.forEach((button) => (button.onclick = () => download(button.dataset)));

export function openExport() {
  byId("exporting").replaceChildren();
  const count = drafts.count();
  byId("export-drafts").textContent = count ? `Drafts are left out, and you have unsaved strokes in ${count === 1 ? "one image" : `${count} images`}. Save them first to have them in.` : "";
  dialogs.open("export");
}
