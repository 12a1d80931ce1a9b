// One image in this tab: its state, its undo history, and the suggestions that are still open.

import { area, intersection, pairUp } from "./geometry.js";
import { boxFrom, confirmed, edited, isSame, recordFrom, reopened, resized, rowFrom, settled, stateFrom } from "./state.js";

const SAME_SUGGESTION = 0.7; // the IoU from which a newer model's suggestion is a handled one
const MOST_DOUBTS = 3;

export const isSuggestion = (box) => "score" in box;
const suggestionFrom = ([row, score, margin]) => ({ ...boxFrom(row), score, margin });
const withoutScore = (box) => boxFrom(rowFrom(box));

export class Sheet {
  suggested = []; // the suggestions on show. They are never saved as labels.
  doubts = []; // where the model contradicts the labels, the gravest first
  dispute = undefined; // a draft that conflicts with the saved state
  rival = null; // its state. Until the user has chosen between the two, nothing is edited.
  model = null;
  #found = [];
  #offered = [];
  #isHelped = false;
  #settings = { leastMargin: Infinity };
  #onEdit;

  constructor(id, record, onEdit) {
    this.id = id;
    this.#onEdit = onEdit;
    this.load(record);
  }

  get status() {
    return this.state.status;
  }

  get boxes() {
    return this.state.boxes;
  }

  /** Starts over from a record of the server's. Edits of it are numbered under a new name. */
  load(record) {
    Object.assign(this, { revision: record.revision, writer: crypto.randomUUID(), serial: 0, past: [], future: [] });
    this.#become(stateFrom(record));
  }

  /** Takes the server's record of this sheet's own edit, in which a class may have been merged. */
  acknowledge(record) {
    this.revision = Math.max(this.revision, record.revision);
    const state = stateFrom(record);
    if (record.serial === this.serial && !isSame(state, this.state)) this.#become(state);
  }

  /** What is sent to the server. With the offer, it counts how much correcting the model needed. */
  draft() {
    const { id, revision, writer, serial } = this;
    const isOffer = this.#isHelped && this.status === "done";
    const offer = isOffer ? { model: this.model, boxes: this.#offered.map(rowFrom) } : null;
    return { id, revision, writer, serial, offer, ...recordFrom(this.state) };
  }

  suggest({ model, boxes }) {
    if (model === this.model) return;
    // A model is judged only on images that were empty when its suggestions came.
    const isResumed = this.model === null && this.state.handled.length > 0;
    this.#isHelped = model !== null && !this.state.finished && (!this.boxes.length || isResumed);
    this.model = model;
    this.#found = boxes.map(suggestionFrom);
    this.#become(this.state);
  }

  /** Keeps the gravest of the server's doubts and a few strong ones, but none that was rejected. */
  doubt(doubts) {
    const all = doubts.map(({ label, seen, ...rest }) => ({ ...rest, label: label && boxFrom(label), seen: seen && suggestionFrom(seen) }));
    const rejected = pairUp(all.filter(({ label }) => !label).map(({ seen }) => seen), this.state.handled, SAME_SUGGESTION);
    this.doubts = all.filter(({ seen }) => !rejected.has(seen)).filter(({ weight }, rank) => !rank || (rank < MOST_DOUBTS && weight > 1));
    this.#become(this.state);
  }

  /** `sameObject` is the IoU from which a suggestion and a box mark one object. */
  configure({ dispute, ...settings }) {
    this.dispute = dispute;
    this.rival = dispute ? resized(stateFrom(dispute), this.state.size) : null;
    this.#settings = settings;
    this.#become(this.state);
  }

  add(box) {
    this.#do(edited(this.state, [...this.boxes, box]));
  }

  /** Puts a changed box in the place of a box or a suggestion, and returns what is there now. */
  replace(old, changed) {
    const box = withoutScore(changed);
    if (isSuggestion(old)) this.#do(edited(this.state, [...this.boxes, box], [withoutScore(old)]));
    else this.#do(edited(this.state, this.boxes.map((each) => (each === old ? box : each))));
    return this.boxes.includes(box) ? box : old;
  }

  remove(box) {
    if (isSuggestion(box)) this.handle([box], false);
    else this.#do(edited(this.state, this.boxes.filter((each) => each !== box)));
  }

  /** Accepts or rejects suggestions. */
  handle(suggestions, accepts) {
    if (suggestions.length) this.#do(this.#handling(suggestions, accepts));
  }

  /** Handles all suggestions and confirms the image, as one step of the history. */
  finish(accepts) {
    this.#do(confirmed(this.#handling(this.suggested, accepts), Boolean(this.#settings.isReviewing)));
  }

  reopen() {
    this.#do(reopened(this.state));
  }

  /** Keeps "both" versions, the "rival" or the "saved" one. Undo brings back the one that lost. */
  settle(choice) {
    const { rival, state } = this;
    this.rival = null;
    if (choice === "saved") this.past.push(settled(state, rival, false));
    else this.#do(settled(state, rival, choice === "both"));
  }

  undo() {
    this.#travel(this.past, this.future);
  }

  redo() {
    this.#travel(this.future, this.past);
  }

  #handling(suggestions, accepts) {
    const boxes = accepts ? [...this.boxes, ...suggestions.map(withoutScore)] : this.boxes;
    return edited(this.state, boxes, suggestions.map(withoutScore));
  }

  #do(state) {
    if (this.rival || isSame(state, this.state)) return;
    this.future = [state];
    this.redo();
  }

  #travel(from, to) {
    if (this.rival || !from.length) return;
    to.push(this.state);
    this.#become(from.pop());
    this.serial++;
    this.#onEdit(this);
  }

  /** Hides each suggestion that is handled, that a box already marks, or that is to be ignored. */
  #become(state) {
    this.state = state;
    const { leastMargin, sameObject, isReviewing } = this.#settings;
    const regions = this.boxes.filter((box) => box.ignore);
    const handled = pairUp(this.#found, state.handled, SAME_SUGGESTION);
    const isMissed = (box) => this.doubts.some(({ label, seen }) => !label && `${rowFrom(seen)}` === `${rowFrom(box)}`);
    const offered = this.#found.filter((box) => box.margin >= leastMargin || handled.has(box) || isMissed(box));
    const partners = pairUp(offered, this.boxes.filter((box) => !box.ignore), sameObject);
    const isIgnored = (box) => regions.some((region) => intersection(box, region) > area(box) / 2);
    const isOpen = (box) => !handled.has(box) && !partners.has(box) && !isIgnored(box);

    if (this.status !== "done") this.#offered = offered;
    this.suggested = !this.rival && (this.status !== "done" || isReviewing) ? offered.filter(isOpen) : [];
  }
}
