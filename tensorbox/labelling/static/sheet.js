// One image's labels, with their undo history and the suggestions that are still open.

import { area, intersection, pairUp } from "./geometry.js";

const SAME_OBJECT = 0.5; // the IoU from which a suggestion and a box mark one object
const SAME_SUGGESTION = 0.7; // the same for a newer model's suggestion and a handled one

// A box travels as an array, and is an object that is never changed inside the page.
const boxFrom = ([x1, y1, x2, y2, label, ignore]) => ({ x1, y1, x2, y2, label, ignore });
const rowFrom = (box) => [box.x1, box.y1, box.x2, box.y2, box.label, box.ignore];

export const isSuggestion = (box) => "score" in box;
const withoutScore = (box) => boxFrom(rowFrom(box));

export class Sheet {
  suggested = []; // the suggestions on show. They are never saved as labels.
  doubts = new Map(); // from a box to the suggestion of another class on it, or to null
  model = null;
  #found = [];
  #offered = [];
  #isHelped = false;
  #settings = { threshold: 1, isReviewing: false };
  #onEdit;

  constructor(id, record, onEdit) {
    this.id = id;
    this.#onEdit = onEdit;
    this.load(record);
  }

  /** Takes the server's record, and forgets the history. */
  load({ revision, status, boxes, handled }) {
    Object.assign(this, { revision, status, past: [], future: [] });
    this.cameLabelled = status === "done" || (status === "imported" && boxes.length > 0);
    this.boxes = boxes.map(boxFrom);
    this.handled = handled.map(boxFrom);
    this.#match();
  }

  /** What the server stores. With the offer, it counts how much correcting the model needed. */
  record() {
    const isOffer = this.#isHelped && this.status === "done";
    return {
      revision: this.revision,
      status: this.status,
      boxes: this.boxes.map(rowFrom),
      handled: this.handled.map(rowFrom),
      offer: isOffer ? { model: this.model, boxes: this.#offered.map(rowFrom) } : null,
    };
  }

  suggest({ model, boxes }) {
    if (model === this.model) return;
    // A model is judged only on images that were empty when its suggestions came.
    const isResumed = this.model === null && this.handled.length > 0;
    this.#isHelped = model !== null && !this.cameLabelled && (!this.boxes.length || isResumed);
    this.model = model;
    this.#found = boxes.map(([row, score]) => ({ ...boxFrom(row), score }));
    this.#match();
  }

  configure(settings) {
    this.#settings = settings;
    this.#match();
  }

  add(box) {
    this.#change([...this.boxes, box], this.handled);
  }

  /** Puts a changed box in the place of a box or a suggestion, and returns what is there now. */
  replace(old, changed) {
    const box = withoutScore(changed);
    if (isSuggestion(old)) this.#change([...this.boxes, box], [...this.handled, withoutScore(old)]);
    else this.#change(this.boxes.map((each) => (each === old ? box : each)), this.handled);
    return box;
  }

  remove(box) {
    if (isSuggestion(box)) this.reject([box]);
    else this.#change(this.boxes.filter((each) => each !== box), this.handled);
  }

  accept(suggestions) {
    const [boxes, handled] = [suggestions.map(withoutScore), suggestions.map(withoutScore)];
    if (boxes.length) this.#change([...this.boxes, ...boxes], [...this.handled, ...handled]);
  }

  reject(suggestions) {
    const handled = suggestions.map(withoutScore);
    if (handled.length) this.#change(this.boxes, [...this.handled, ...handled]);
  }

  undo() {
    this.#travel(this.past, this.future);
  }

  redo() {
    this.#travel(this.future, this.past);
  }

  setDone(isDone) {
    this.status = isDone ? "done" : "started";
    this.cameLabelled = true;
    this.#edited();
  }

  #change(boxes, handled) {
    this.future = [{ boxes, handled }];
    this.redo();
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push({ boxes: this.boxes, handled: this.handled });
    Object.assign(this, from.pop());
    this.#edited();
  }

  #edited() {
    if (this.status !== "done") this.status = "started";
    this.#match();
    this.#onEdit(this);
  }

  /** Hides each suggestion that is handled, that a box already marks, or that is to be ignored. */
  #match() {
    const { threshold, isReviewing } = this.#settings;
    const objects = this.boxes.filter((box) => !box.ignore);
    const regions = this.boxes.filter((box) => box.ignore);
    const handled = pairUp(this.#found, this.handled, SAME_SUGGESTION);
    const offered = this.#found.filter((box) => box.score >= threshold || handled.has(box));
    const partners = pairUp(offered, objects, SAME_OBJECT);
    const isIgnored = (box) => regions.some((region) => intersection(box, region) > area(box) / 2);
    const isOpen = (box) => !handled.has(box) && !partners.has(box) && !isIgnored(box);

    if (this.status !== "done") this.#offered = offered;
    this.suggested = this.status !== "done" || isReviewing ? offered.filter(isOpen) : [];
    const isDoubted = (box) => partners.get(box)?.label !== box.label;
    const doubted = isReviewing && this.model !== null ? objects.filter(isDoubted) : [];
    this.doubts = new Map(doubted.map((box) => [box, partners.get(box) ?? null]));
  }
}
