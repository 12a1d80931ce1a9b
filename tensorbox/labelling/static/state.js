// An image's state, and every way in which it changes. `records.py` stores the same fields.
//
//   status    "new", "imported", "started", "changed" or "done". Only "done" is training data.
//   boxes     the labels
//   handled   suggestions that were accepted or rejected, and so are not offered again
//   size      of the photo that the boxes lie on
//   finished  whether the boxes stem from whole labels, imported or confirmed before
//   reviewed  whether they were confirmed in a review
//
// States and boxes are never changed, so undoing is going back to an earlier state.

import { pairUp } from "./geometry.js";

const SAME_BOX = 0.8; // the IoU from which two versions of an image hold one box

// A box travels as an array.
export const boxFrom = ([x1, y1, x2, y2, label, ignore]) => ({ x1, y1, x2, y2, label, ignore });
export const rowFrom = (box) => [box.x1, box.y1, box.x2, box.y2, box.label, box.ignore];
const withBoxes = (state, change) => ({ ...state, boxes: state.boxes.map(change), handled: state.handled.map(change) });

export const stateFrom = ({ status, boxes, handled, size, finished, reviewed }) =>
  withBoxes({ status, boxes, handled, size, finished, reviewed }, boxFrom);
export const recordFrom = (state) => withBoxes(state, rowFrom);
export const isSame = (a, b) => JSON.stringify(recordFrom(a)) === JSON.stringify(recordFrom(b));

/** A done image stays done, unless it loses its last box: nobody has said that it is empty. */
export function edited(state, boxes, suggestions = []) {
  const isDone = state.status === "done" && (boxes.length > 0 || !state.boxes.length);
  return { ...state, status: isDone ? "done" : "started", boxes, handled: [...state.handled, ...suggestions] };
}

export const confirmed = (state, isReview) =>
  ({ ...state, status: "done", finished: true, reviewed: state.reviewed || isReview });

export const reopened = (state) => ({ ...state, status: "started", reviewed: false });

/** The saved state with a rival's boxes beside its own, or in their place. Done in either is done. */
export function settled(saved, rival, keepsBoth) {
  const kept = keepsBoth ? saved.boxes : [];
  const twins = pairUp(rival.boxes, kept, SAME_BOX);
  const added = rival.boxes.filter((box) => twins.get(box)?.label !== box.label);
  const state = { ...edited(saved, [...kept, ...added], rival.handled), finished: saved.finished || rival.finished };
  return rival.status === "done" ? confirmed(state, rival.reviewed) : state;
}

/** A state that was made on a photo of another size. */
export function resized(state, size) {
  const [x, y] = size.map((side, axis) => side / (state.size ?? size)[axis]);
  return withBoxes({ ...state, size }, (box) => ({ ...box, x1: box.x1 * x, y1: box.y1 * y, x2: box.x2 * x, y2: box.y2 * y }));
}
