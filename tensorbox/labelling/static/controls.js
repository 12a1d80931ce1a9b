// The bars above and below the image: its state, the ways to finish it, and whether it is saved.

import { $, count, number, say } from "../shared/dom.js";

const STATUSES = { new: "Not started", imported: "Imported", started: "In progress", changed: "Photo changed", done: "Done" };
const NEVER_TAKEN = [400, 404]; // the answers to a draft that no later try will change

const objectsIn = ({ boxes }) =>
  count(boxes.filter((box) => !box.ignore).length, document.body.matches(".dots") ? "dot" : "box");

/** What Enter (`usual`) and Shift+Enter (`other`) do with a sheet. Either may be missing. */
export function waysToFinish(sheet) {
  if (!sheet || sheet.rival) return {};
  if (sheet.suggested.length) {
    const accept = { text: `Accept ${number(sheet.suggested.length)} and finish`, accepts: true };
    const reject = { text: `Reject ${number(sheet.suggested.length)} and finish` };
    // Beside finished labels, most of the suggestions that are left over are wrong.
    return sheet.state.finished ? { usual: reject, other: accept } : { usual: accept, other: reject };
  }
  if (sheet.boxes.length) return { usual: { text: "Done" } };
  // One Enter too many must not turn an image that nobody has looked at into a negative example.
  const isUntouched = sheet.status === "new" || sheet.status === "imported";
  return { [isUntouched ? "other" : "usual"]: { text: "Done: nothing here" } };
}

/** `isWaiting` says whether its suggestions are on their way, `isLocked` that it is too new to judge. */
export function showSheet(sheet, { isWaiting, isLocked }) {
  const { usual, other } = waysToFinish(sheet);
  say("#status", STATUSES[sheet?.status] ?? "");
  $("#status").className = `badge ${sheet?.status}`;
  say("#tally", sheet ? tally(sheet, isWaiting) : "");
  say("#finish span", usual?.text ?? "Done");
  say("#finish-otherwise", other?.text ?? "");
  $("#finish").disabled = isLocked || !usual;
  for (const button of [$("#finish-otherwise"), ...$("#versions").children]) button.disabled = isLocked;
  $("#reopen").hidden = sheet?.status !== "done";
  $("#undo").disabled = !sheet?.past.length;
  $("#redo").disabled = !sheet?.future.length;
}

/** The bar shows the first of: a question about this image, a failed save, a question about another. */
export function showAlert(sheet, outbox, images, offline) {
  const nameOf = ({ id }) => images.get(id)?.name ?? "an image that is not listed";
  const [rival, failure, dispute] = [sheet?.rival, outbox?.failure, outbox?.disputes[0]];
  const isHopeless = NEVER_TAKEN.includes(failure?.error.status);
  const version = (state) => objectsIn(state) + (state.status === "done" ? ", confirmed" : "");
  let text = offline;
  if (rival) {
    text = `This image was edited in two places. The saved version has ${version(sheet)}. The unsaved one, dotted in white, has ${version(rival)}.`;
  } else if (failure) {
    const cure = isHopeless ? "" : " This browser keeps them, and goes on trying.";
    text = `Your edits of ${nameOf(failure.draft)} are not saved. ${failure.error.message}${cure}`;
  } else if (dispute) {
    text = `${nameOf(dispute)} was edited in two places. Choose which version to keep.`;
  }
  say("#alert span", text);
  $("#alert").hidden = !text;
  $("#alert").classList.toggle("question", Boolean(rival));
  $("#versions").hidden = !rival;
  $("#discard").hidden = rival || !isHopeless;
  $("#show-dispute").hidden = rival || failure || !dispute;

  const isStored = sheet?.revision && !["new", "imported"].includes(sheet.status);
  say("#saved", failure || dispute ? "Not saved" : sheet && outbox.isSending(sheet) ? "Saving…" : isStored ? "Saved" : "");
}

function tally(sheet, isWaiting) {
  if (isWaiting) return `${objectsIn(sheet)} · suggesting…`;
  if (sheet.suggested.length) return `${objectsIn(sheet)} · ${number(sheet.suggested.length)} suggested`;
  if (sheet.status === "changed") return "The photo has another shape now. Check the labels.";
  if (sheet.status !== "new") return objectsIn(sheet);
  return document.body.matches(".dots") ? "Click on each object." : "Drag a box around each object.";
}
