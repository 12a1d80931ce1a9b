// Shows a photo and its boxes at some zoom. Each of three canvases is redrawn only when it changes.

import { $, say } from "../shared/dom.js";
import { clamp } from "./geometry.js";
import { isSuggestion } from "./sheet.js";

const PALETTE = ["#00dc5a", "#ff8c00", "#1e90ff", "#ff3caa", "#ffe100", "#00dce6", "#a55aff", "#f03232"];
const DOUBT = "#ffd84d";
const MARGIN = 14; // around a fitted photo, so that a drag can start outside it
const MOST_ZOOM = 32;
const CROWD = 300; // with more boxes in sight, thick outlines would hide the photo

export const colourOf = ({ label, ignore }) =>
  ignore ? "#b4b9c4" : (PALETTE[label] ?? `hsl(${(label * 222.5) % 360} 85% ${58 + 8 * (label % 3)}%)`);

/** A photo at its full size and then at half of that, and so on. Far out, a small one is drawn. */
export async function decodePhoto(blob) {
  const levels = [await createImageBitmap(blob)];
  for (let last = levels[0]; last.width * last.height > 1e6; last = levels.at(-1)) {
    const [resizeWidth, resizeHeight] = [Math.ceil(last.width / 2), Math.ceil(last.height / 2)];
    levels.push(await createImageBitmap(last, { resizeWidth, resizeHeight }));
  }
  return levels;
}

export class View {
  scale = 1; // screen pixels for each of the photo's
  #left = 0;
  #top = 0;
  #isFitted = true;
  #levels = [];
  #stale = new Set();
  #scene;
  #stage = $("#stage");

  /** `scene()` gives what to draw over the photo. */
  constructor(scene) {
    this.#scene = scene;
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.pan(0, 0))).observe(this.#stage);
  }

  /** The photo, with its `width` and `height`, or undefined. */
  get photo() {
    return this.#levels[0];
  }

  show(levels) {
    for (const level of this.#levels) level.close();
    this.#levels = levels;
    this.fit();
  }

  /** The point of the photo under a pointer event. By default, the one in the middle of the view. */
  pointAt(event) {
    const { left, top, width, height } = this.#stage.getBoundingClientRect();
    const [x, y] = event ? [event.clientX - left, event.clientY - top] : [width / 2, height / 2];
    return { x: (x - this.#left) / this.scale, y: (y - this.#top) / this.scale };
  }

  fit() {
    const { width, height } = this.photo ?? { width: 1, height: 1 };
    this.scale = this.#fittingScale();
    this.#left = (this.#stage.clientWidth - width * this.scale) / 2;
    this.#top = (this.#stage.clientHeight - height * this.scale) / 2;
    this.#isFitted = true;
    this.redraw("photo", "boxes", "pointer");
  }

  /** Zooms, and leaves the photo's point `x, y` where it is on the screen. */
  zoom(factor, { x, y }) {
    const fitting = this.#fittingScale();
    const scale = clamp(this.scale * factor, fitting / 2, Math.max(MOST_ZOOM, fitting));
    const shrink = this.scale - scale;
    this.scale = scale;
    this.pan(x * shrink, y * shrink);
  }

  /** Moves the photo by screen pixels. Some of it always stays in sight. */
  pan(dx, dy) {
    if (!this.photo) return;
    const { clientWidth, clientHeight } = this.#stage;
    this.#left = clamp(this.#left + dx, 60 - this.photo.width * this.scale, clientWidth - 60);
    this.#top = clamp(this.#top + dy, 60 - this.photo.height * this.scale, clientHeight - 60);
    this.#isFitted = false;
    this.redraw("photo", "boxes", "pointer");
  }

  /** Brings a box to the middle, unless it is in sight. */
  reveal(box) {
    const [x, y, width, height] = this.#onScreen(box);
    const { clientWidth, clientHeight } = this.#stage;
    if (x < 0 || y < 0 || x + width > clientWidth || y + height > clientHeight) {
      this.pan((clientWidth - width) / 2 - x, (clientHeight - height) / 2 - y);
    }
  }

  redraw(...layers) {
    if (!this.#stale.size) requestAnimationFrame(() => this.#paint());
    for (const layer of layers) this.#stale.add(layer);
  }

  #fittingScale() {
    if (!this.photo) return 1;
    const room = (side) => Math.max(side - 2 * MARGIN, 1);
    const { clientWidth, clientHeight } = this.#stage;
    return Math.min(room(clientWidth) / this.photo.width, room(clientHeight) / this.photo.height);
  }

  #onScreen({ x1, y1, x2, y2 }) {
    const [x, y] = [this.#left + x1 * this.scale, this.#top + y1 * this.scale];
    return [x, y, (x2 - x1) * this.scale, (y2 - y1) * this.scale];
  }

  #paint() {
    const painters = { photo: this.#paintPhoto, boxes: this.#paintBoxes, pointer: this.#paintPointer };
    const width = Math.round(this.#stage.clientWidth * devicePixelRatio);
    const height = Math.round(this.#stage.clientHeight * devicePixelRatio);
    const stale = this.#stale;
    this.#stale = new Set();
    for (const layer of stale) {
      const canvas = $(`#${layer}`);
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const pen = canvas.getContext("2d");
      pen.reset();
      pen.scale(devicePixelRatio, devicePixelRatio);
      pen.font = "600 12px Inter, system-ui, sans-serif";
      if (this.photo) painters[layer].call(this, pen, this.#scene());
    }
    say("#fit", this.photo ? `${Math.round(100 * this.scale)}%` : "");
  }

  #paintPhoto(pen) {
    const [width, height] = [this.photo.width * this.scale, this.photo.height * this.scale];
    const level = this.#levels.findLast((each) => each.width >= width * devicePixelRatio);
    pen.imageSmoothingEnabled = this.scale < 6;
    pen.drawImage(level ?? this.photo, this.#left, this.#top, width, height);
  }

  #paintBoxes(pen, { boxes, rivals, doubts, isDot }) {
    const { clientWidth, clientHeight } = this.#stage;
    const inSight = boxes
      .map((box) => [box, this.#onScreen(box)])
      .filter(([, [x, y, width, height]]) => x < clientWidth && y < clientHeight && x + width > 0 && y + height > 0)
      .sort(([a], [b]) => b.ignore - a.ignore); // shading goes under the other boxes
    for (const [box, place] of inSight) {
      if (isDot(box)) dot(pen, box, place, 4);
      else outline(pen, box, place, inSight.length > CROWD || Math.min(...place.slice(2)) < 16 ? 1 : 2);
    }
    for (const box of rivals) frame(pen, this.#onScreen(box), 3, "#fff", [2, 4]);
    for (const { label, seen, text } of doubts.toReversed()) {
      if (label && seen) outline(pen, seen, this.#onScreen(seen), 1);
      const [x, y, width, height] = this.#onScreen(label ?? seen);
      frame(pen, [x, y, width, height], 7, DOUBT, []);
      tag(pen, text, x - 8, y + height + 30 < clientHeight ? y + height + 9 : y - 27, DOUBT);
    }
  }

  #paintPointer(pen, { pointer, hovered, selected, caption, isDot }) {
    if (pointer) {
      const [x, y] = this.#onScreen({ x1: pointer.x, y1: pointer.y }).map(Math.round);
      for (const [colour, shift] of [["#00000040", 1], ["#ffffff70", 0]]) {
        pen.fillStyle = colour;
        pen.fillRect(x + shift, 0, 1, this.#stage.clientHeight);
        pen.fillRect(0, y + shift, this.#stage.clientWidth, 1);
      }
    }
    for (const box of new Set([hovered, selected].filter(Boolean))) {
      const place = this.#onScreen(box);
      pen.fillStyle = "#ffffff26";
      pen.fillRect(...place);
      if (isDot(box)) dot(pen, box, place, box === selected ? 7 : 6);
      else outline(pen, box, place, 3);
      if (box === selected && !isDot(box)) handles(pen, place);
      const text = caption(box);
      if (text) tag(pen, text, place[0] - 2, place[1] - 23, colourOf(box));
    }
  }
}

/** The user's boxes are solid, suggestions are dashed with white, and ignore regions are shaded. */
function outline(pen, box, place, thickness) {
  const [x, y, width, height] = place.map(Math.round);
  const shift = (thickness % 2) / 2; // onto whole pixels
  if (box.ignore) {
    pen.fillStyle = "#2a2e38a0";
    pen.fillRect(x, y, width, height);
  }
  const stroke = (colour, lineWidth, dashes) => {
    pen.strokeStyle = colour;
    pen.lineWidth = lineWidth;
    pen.setLineDash(dashes);
    pen.strokeRect(x + shift, y + shift, width, height);
  };
  if (isSuggestion(box)) stroke("#fff", thickness, []);
  else if (thickness > 1) stroke("#00000080", thickness + 2, []);
  stroke(colourOf(box), thickness, isSuggestion(box) ? [3 + thickness, 3 + thickness] : []);
}

function handles(pen, [x, y, width, height]) {
  for (const [colour, radius] of [["#000", 4], ["#fff", 3]]) {
    pen.fillStyle = colour;
    for (const left of [x, x + width]) {
      for (const top of [y, y + height]) pen.fillRect(left - radius, top - radius, 2 * radius, 2 * radius);
    }
  }
}

/** A label is a full dot, and a suggestion a ring. */
function dot(pen, box, [x, y, width, height], radius) {
  const disc = (colour, size) => {
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x + width / 2, y + height / 2, size, 0, 2 * Math.PI);
    pen.fill();
  };
  disc("#000", radius + 1);
  disc(colourOf(box), radius);
  if (isSuggestion(box)) disc("#fff", radius - 1.5);
}

/** A line that runs `gap` pixels outside a box, so that it hides none of it. */
function frame(pen, [x, y, width, height], gap, colour, dashes) {
  for (const [style, lineWidth, pattern] of [["#000", 5, []], [colour, 3, dashes]]) {
    Object.assign(pen, { strokeStyle: style, lineWidth });
    pen.setLineDash(pattern);
    pen.strokeRect(x - gap, y - gap, width + 2 * gap, height + 2 * gap);
  }
}

function tag(pen, text, left, top, colour) {
  const width = pen.measureText(text).width + 9;
  const [x, y] = [clamp(left, 0, pen.canvas.clientWidth - width), Math.max(top, 0)];
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, 18);
  pen.fillStyle = "#000";
  pen.fillText(text, x + 4, y + 13);
}
