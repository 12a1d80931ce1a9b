// The folder's images with their progress. Only the rows in sight exist as elements.

import { $, count, element, number, say } from "../shared/dom.js";

const ROW_HEIGHT = 28;
const KEPT_LETTERS = 9;

/** By this key, 2.jpg comes before 10.jpg. A collator would take half a second for a large folder. */
const sortKey = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(20, "0"));

export class ImageList {
  images = new Map(); // from an id to { id, name, status, revision, boxes, reviewed }, in the order of names
  rows = []; // the images that the filter lets through, in the list's order
  current = null;
  #priorities = null; // from an id to a number, while the list is in the order of a review
  #shared = 0; // the length of the subfolders' path that every name starts with
  #filter = "all";
  #box = $("#list");

  constructor(onOpen) {
    this.#box.addEventListener("scroll", () => this.#render());
    new ResizeObserver(() => this.#render()).observe(this.#box);
    // Rows are replaced as the list changes, which a click could straddle.
    this.#box.addEventListener("pointerdown", ({ target, button }) => {
      if (button === 0 && target.closest("li")) onOpen(target.closest("li").dataset.id);
    });
    const tabs = [...$("#filter").children];
    for (const tab of tabs) {
      tab.onclick = () => {
        this.#filter = tab.value;
        for (const each of tabs) each.ariaPressed = each === tab;
        this.#arrange();
      };
    }
  }

  /** Takes the server's state. */
  update({ images, changes, missing }) {
    if (images) {
      const entry = ([id, name]) => ({ id, name, key: sortKey(name), status: "new", revision: 0, boxes: 0, reviewed: false });
      const sorted = images.map(entry).sort((a, b) => (a.key > b.key) - (a.key < b.key));
      this.images = new Map(sorted.map((image) => [image.id, image]));
      const folders = sorted[0]?.name.match(/^.*\//)?.[0] ?? "";
      this.#shared = sorted.every(({ name }) => name.startsWith(folders)) ? folders.length : 0;
    }
    for (const [id, status, revision, boxes, reviewed] of changes) {
      Object.assign(this.images.get(id), { status, revision, boxes, reviewed });
    }
    const gone = `Not in the folder any more: ${count(missing, "confirmed image")}. The boxes are kept.`;
    say("#missing", missing ? gone : "");
    if (images || changes.length) this.#arrange();
  }

  withStatus(...statuses) {
    return [...this.images.values()].filter((image) => statuses.includes(image.status));
  }

  orderBy(priorities) {
    this.#priorities = priorities;
    this.#arrange();
  }

  setCurrent(id) {
    this.current = id;
    const top = this.rows.findIndex((row) => row.id === id) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#box;
    if (top >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) {
      this.#box.scrollTop = top - clientHeight / 2;
    }
    this.#render();
  }

  /** The id in the row above or below an image's. */
  neighbour(id, direction) {
    return this.rows[this.rows.findIndex((row) => row.id === id) + direction]?.id;
  }

  #arrange() {
    const [done, imported] = [this.withStatus("done"), this.withStatus("imported")];
    const left = this.withStatus("new", "imported", "started", "changed");
    this.rows = { all: [...this.images.values()], done, left }[this.#filter];
    const rank = (row) => this.#priorities[row.id] ?? -1;
    if (this.#priorities) this.rows.sort((a, b) => a.reviewed - b.reviewed || rank(b) - rank(a));

    Object.assign($("#done-bar"), { max: this.images.size || 1, value: done.length });
    say("#done-count", `${number(done.length)} of ${count(this.images.size, "image")} done`);
    $("#imported").hidden = !imported.length;
    say("#confirm-imported", `Confirm all ${number(imported.length)} imported`);
    this.#render();
  }

  #render() {
    const list = this.#box.firstElementChild;
    list.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    const first = Math.floor(this.#box.scrollTop / ROW_HEIGHT);
    const inSight = this.rows.slice(first, first + Math.ceil(this.#box.clientHeight / ROW_HEIGHT) + 1);
    list.replaceChildren(...inSight.map((row, index) => this.#row(row, first + index)));
  }

  #row({ id, name, status, boxes, reviewed }, index) {
    const figure = this.#priorities && reviewed ? "reviewed" : status === "new" ? "" : number(boxes);
    // A long name loses its middle, because names differ at their ends.
    const letters = [...name.slice(this.#shared)];
    const halves = [letters.slice(0, -KEPT_LETTERS), letters.slice(-KEPT_LETTERS)];
    const row = element(
      "li",
      { className: status, title: name, ariaCurrent: id === this.current },
      element("span", { className: "name" }, ...halves.map((half) => element("span", {}, half.join("")))),
      element("span", { className: "note" }, figure),
    );
    row.dataset.id = id;
    row.style.top = `${index * ROW_HEIGHT}px`;
    return row;
  }
}
