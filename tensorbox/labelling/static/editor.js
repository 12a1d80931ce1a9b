// Turns the pointer and the keys into edits of the open sheet.
//
// In a crowd, every new box starts inside another. So a drag draws unless it starts on the
// selected box, and a box that was just drawn is not selected. With a `pointSize`, a label is a dot:
// a square of that side, which a click places and which can only be moved.

import { $ } from "../shared/dom.js";
import { area, around, boxesAt, clamp, shifted, sidesAt } from "./geometry.js";
import { isSuggestion } from "./sheet.js";
import { View } from "./view.js";

const REACH = 6; // screen pixels within which an outline is hit
const LEAST_DRAG = 4; // screen pixels; less is a click
const ALL_SIDES = ["x1", "y1", "x2", "y2"];
const CURSORS = {
  x1: "ew-resize", x2: "ew-resize", y1: "ns-resize", y2: "ns-resize", x1y1x2y2: "move",
  x1y1: "nwse-resize", x2y2: "nwse-resize", x1y2: "nesw-resize", x2y1: "nesw-resize",
};

export class Editor {
  sheet = null;
  brush = { label: 0, ignore: false }; // the class of the next box
  pointSize = null;
  view = new View(() => this.#scene());
  #selected = null;
  #stepped = null; // the box that `step` selected last, which may be gone since
  #drag = null;
  #event = null; // the pointer's last, while it is over the image
  #isPointing = false; // whether the pointer has moved since a key selected a box
  #held = { pan: false, hide: false };
  #canvas = $("#pointer");
  #nameOf;

  /** `nameOf(box)` gives the name of a box's class. */
  constructor(nameOf) {
    this.#nameOf = nameOf;
    const on = (type, handler) => this.#canvas.addEventListener(type, handler, { passive: false });
    on("pointerdown", (event) => this.#press(event));
    on("pointermove", (event) => this.#move(event));
    on("pointerup", (event) => this.#release(event));
    on("pointercancel", () => this.cancel());
    on("pointerleave", () => this.#move(null));
    on("contextmenu", (event) => event.preventDefault());
    on("wheel", (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1); // a pinch
      this.view.zoom(Math.exp(-clamp(pixels, -200, 200) / 450), this.view.pointAt(event));
    });
  }

  open(sheet, levels) {
    this.sheet = sheet;
    this.#stepped = null;
    this.view.show(levels);
    this.cancel();
  }

  /** Call it whenever the sheet has changed. */
  refresh() {
    if (!this.#boxes().includes(this.#selected)) this.#selected = null;
    if (this.#drag?.old && this.#drag.old !== this.#selected) this.#drag = null;
    this.view.redraw("boxes", "pointer");
  }

  cancel() {
    this.#selected = this.#drag = null;
    this.refresh();
  }

  hold(what, isHeld) {
    if (this.#held[what] === isHeld) return;
    this.#held[what] = isHeld;
    this.#move(this.#event);
    this.refresh();
  }

  /** Chooses the class of the next box, and gives it to the selected one. */
  paint(brush) {
    this.brush = brush;
    if (this.#selected && this.#isDot(this.#selected) === this.#isDot(brush)) this.#replaceSelected({ ...this.#selected, ...brush });
  }

  /** Deletes the box that is pointed at. With `isForSelected`, a selected box comes before it. */
  remove(isForSelected) {
    const box = (isForSelected && this.#selected) || this.#pointedAt();
    if (box) this.sheet.remove(box);
  }

  accept() {
    const box = this.#pointedAt();
    if (box && isSuggestion(box)) this.sheet.handle([box], true);
  }

  /** Adds a box of the last one's size at the pointer, or in the middle of the view. */
  stamp() {
    if (!this.sheet) return;
    if (this.#isDot(this.brush)) return this.#addDot(this.view.pointAt(this.#event));
    const { photo, scale } = this.view;
    const last = this.sheet.boxes.at(-1) ?? { x1: 0, y1: 0, x2: 60 / scale, y2: 60 / scale };
    const x2 = Math.min(last.x2 - last.x1, photo.width);
    const y2 = Math.min(last.y2 - last.y1, photo.height);
    const { x, y } = this.view.pointAt(this.#event);
    const inCorner = { x1: 0, y1: 0, x2, y2, ...this.brush };
    this.#selected = shifted(inCorner, ALL_SIDES, x - x2 / 2, y - y2 / 2, photo);
    this.#isPointing = false;
    this.sheet.add(this.#selected);
  }

  /** Moves the selected box or its lower right corner by a step. With none selected, it pans. */
  nudge(dx, dy, isResizing) {
    if (!this.#selected) return this.view.pan(-80 * dx, -80 * dy);
    const step = Math.max(1, Math.round(1 / this.view.scale));
    const sides = isResizing && !this.#isDot(this.#selected) ? ["x2", "y2"] : ALL_SIDES;
    this.#replaceSelected(shifted(this.#selected, sides, dx * step, dy * step, this.view.photo));
  }

  /** Selects the next or the previous box from the top down, also after one was accepted or deleted. */
  step(direction) {
    const downwards = (a, b) => a.y1 - b.y1 || a.x1 - b.x1;
    const boxes = this.#boxes().sort((a, b) => direction * downwards(a, b));
    const isBeyond = (box) => !this.#stepped || direction * downwards(box, this.#stepped) > 0;
    if (this.#selected) this.#selectNext(boxes);
    else this.#selectNext([...boxes.filter(isBeyond), ...boxes]);
    this.#stepped = this.#selected;
    this.#isPointing = false;
    if (this.#selected) this.view.reveal(this.#selected);
  }

  /** Selects the next of the boxes under the pointer. */
  cycle() {
    this.#selectNext(this.#underPointer());
  }

  zoom(factor) {
    this.view.zoom(factor, this.view.pointAt(this.#event));
  }

  #isDot = (box) => Boolean(this.pointSize) && !box.ignore;

  #addDot(point) {
    const { width, height } = this.view.photo;
    const isInside = point.x >= 0 && point.y >= 0 && point.x <= width && point.y <= height;
    this.#selected = null;
    if (isInside) this.sheet.add({ ...around(point, this.pointSize / 2), ...this.brush });
  }

  #boxes() {
    return this.sheet ? [...this.sheet.suggested, ...this.sheet.boxes] : [];
  }

  #underPointer() {
    if (!this.#event || this.#held.hide) return [];
    return boxesAt(this.#boxes(), this.view.pointAt(this.#event), REACH / this.view.scale, this.#isDot);
  }

  /** The box under the pointer. The selected one wins if it is there too, or if none is. */
  #pointedAt() {
    const boxes = this.#isPointing || !this.#selected ? this.#underPointer() : [];
    return boxes.includes(this.#selected) ? this.#selected : (boxes[0] ?? this.#selected);
  }

  #selectNext(boxes) {
    this.#selected = boxes[(boxes.indexOf(this.#selected) + 1) % boxes.length] ?? null;
    this.view.redraw("pointer");
  }

  #replaceSelected(changed) {
    if (area(changed) > 0) this.#selected = this.sheet.replace(this.#selected, changed);
  }

  #grabbedSides(event) {
    if (!this.#selected || event.shiftKey) return [];
    if (this.#isDot(this.#selected)) return this.#underPointer().includes(this.#selected) ? ALL_SIDES : [];
    return sidesAt(this.#selected, this.view.pointAt(event), REACH / this.view.scale);
  }

  #press(event) {
    if (!this.sheet) return;
    this.#canvas.setPointerCapture(event.pointerId);
    this.#event = event;
    const { width, height } = this.view.photo;
    const point = this.view.pointAt(event);
    const sides = this.#grabbedSides(event);
    if (event.button !== 0 || this.#held.pan) {
      this.#drag = { isPan: true };
    } else if (sides.length) {
      this.#drag = { start: event, point, sides, box: this.#selected, old: this.#selected };
    } else if (this.#isDot(this.brush)) {
      if (!event.shiftKey && this.#underPointer().some(this.#isDot)) this.cycle();
      else this.#addDot(point);
    } else {
      const [x, y] = [clamp(point.x, 0, width), clamp(point.y, 0, height)];
      const dot = { x1: x, y1: y, x2: x, y2: y, ...this.brush };
      const box = shifted(dot, ALL_SIDES, 0, 0, this.view.photo); // rounded as every box is
      this.#drag = { start: event, point: { x, y }, sides: ["x2", "y2"], box };
    }
  }

  #move(event) {
    const [drag, last] = [this.#drag, this.#event];
    if (!event && drag) return;
    this.#isPointing ||= event !== last;
    this.#event = event;
    if (drag?.isPan) {
      this.view.pan(event.clientX - last.clientX, event.clientY - last.clientY);
    } else if (drag && (drag.draft || distance(event, drag.start) >= LEAST_DRAG)) {
      if (!drag.draft) this.view.redraw("boxes");
      const { x, y } = this.view.pointAt(event);
      drag.draft = shifted(drag.box, drag.sides, x - drag.point.x, y - drag.point.y, this.view.photo);
    }
    const sides = drag ? (drag.old ? drag.sides : []) : event ? this.#grabbedSides(event) : [];
    const isPanning = drag?.isPan || this.#held.pan;
    this.#canvas.style.cursor = isPanning ? "grab" : (CURSORS[sides.join("")] ?? "crosshair");
    this.view.redraw("pointer");
  }

  #release(event) {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || drag.isPan) return this.#move(event);
    const { draft, old } = drag;
    if (!draft) {
      this.cycle();
    } else if (old) {
      this.#replaceSelected(draft);
    } else if (Math.min(draft.x2 - draft.x1, draft.y2 - draft.y1) * this.view.scale >= 2) {
      this.#selected = null;
      this.sheet.add(draft);
    }
    this.#move(event);
    this.refresh();
  }

  #scene() {
    const isDot = this.#isDot;
    if (this.#held.hide || !this.sheet) return { boxes: [], rivals: [], doubts: [], isDot };
    const { draft, old } = this.#drag ?? {};
    const isGrabbing = this.#event && this.#grabbedSides(this.#event).length > 0;
    return {
      boxes: this.#boxes().filter((box) => !(draft && box === old)),
      rivals: this.sheet.rival?.boxes ?? [],
      doubts: this.sheet.rival ? [] : this.sheet.doubts.map((doubt) => ({ ...doubt, text: this.#question(doubt) })),
      isDot,
      pointer: this.#event && !isGrabbing && !old && this.view.pointAt(this.#event),
      hovered: !this.#drag && this.#pointedAt(),
      selected: draft ?? this.#selected,
      caption: (box) => (box === draft ? "" : this.#caption(box)),
    };
  }

  #caption(box) {
    return isSuggestion(box) ? `${this.#nameOf(box)}? ${box.score.toFixed(2)}` : this.#nameOf(box);
  }

  #question({ kind, label, seen }) {
    const [labelled, found] = [label && this.#nameOf(label), seen && `${this.#nameOf(seen)} ${seen.score.toFixed(2)}`];
    return {
      missing: `Not labelled? The model sees ${found}`,
      extra: `No ${labelled}? The model sees none`,
      moved: `Misplaced? The model sees ${found}`,
      class: `Not ${labelled}? The model sees ${found}`,
    }[kind];
  }
}

const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
