// The bars above and below the image: its state, the ways to finish it, and whether it is saved.

import { $, count, number, say } from "../shared/dom.js";

const STATUSES = { new: "Not started", imported: "Imported", started: "In progress", done: "Done" };

/** What Enter (`usual`) and Shift+Enter (`other`) do with a sheet. Either may be missing. */
export function waysToFinish(sheet) {
  if (!sheet) return {};
  if (sheet.suggested.length) {
    const accept = { text: `Accept ${number(sheet.suggested.length)} and finish`, accepts: true };
    const reject = { text: `Reject ${number(sheet.suggested.length)} and finish` };
    // Beside finished labels, most of the suggestions that are left over are wrong.
    return sheet.cameLabelled ? { usual: reject, other: accept } : { usual: accept, other: reject };
  }
  if (sheet.boxes.length) return { usual: { text: "Done" } };
  // One Enter too many must not turn an image that nobody has looked at into a negative example.
  const isUntouched = sheet.status === "new" || sheet.status === "imported";
  return { [isUntouched ? "other" : "usual"]: { text: "Done: nothing here" } };
}

/** `isWaiting` says whether its suggestions are on their way. */
export function showSheet(sheet, status, isWaiting) {
  const { usual, other } = waysToFinish(sheet);
  say("#status", STATUSES[status] ?? "");
  $("#status").className = `badge ${status}`;
  say("#tally", sheet ? tally(sheet, isWaiting) : "");
  say("#finish span", usual?.text ?? "Done");
  say("#finish-otherwise", other?.text ?? "");
  $("#finish").disabled = !usual;
  $("#reopen").hidden = sheet?.status !== "done";
  $("#undo").disabled = !sheet?.past.length;
  $("#redo").disabled = !sheet?.future.length;
}

/** A failed save of any sheet gets the red bar. Otherwise `offline` does, if it has any text. */
export function showSaving(sheet, saver, images, offline) {
  const [[failed, error] = []] = saver?.failures ?? [];
  const isSaving = sheet && !saver.isSaved(sheet);
  const isSaved = sheet?.revision && sheet.status !== "imported";
  say("#saved", failed ? "Not saved" : isSaving ? "Saving…" : isSaved ? "Saved" : "");
  const isConflict = error?.status === 409;
  const name = images.get(failed?.id)?.name ?? "an image";
  const cure = isConflict ? "" : " This browser keeps them, and goes on trying.";
  say("#alert span", failed ? `Your edits of ${name} are not saved. ${error.message}${cure}` : offline);
  $("#alert").hidden = !failed && !offline;
  $("#keep-mine").hidden = !isConflict;
  $("#discard").hidden = ![400, 404, 409].includes(error?.status);
}

function tally({ boxes, suggested, status }, isWaiting) {
  const objects = count(boxes.filter((box) => !box.ignore).length, "box");
  if (isWaiting) return `${objects} · suggesting…`;
  if (suggested.length) return `${objects} · ${number(suggested.length)} suggested`;
  return status === "new" ? "Drag a box around each object." : objects;
}
