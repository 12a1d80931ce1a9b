// Draws and names lines and zones. Points are in the frame's own pixels.

import { request } from "../shared/api.js";
import { $, element, say } from "../shared/dom.js";

const HINTS = {
  line: "Drag across the path that objects take, or click both ends. Drag a dot to move it.",
  zone: "Click each corner in turn, and then the first one again. Drag a dot to move it.",
};
const NEAR = 12; // pixels on the screen

const scene = await request("GET", "scene");
const regions = [
  ...scene.lines.map((line) => ({ ...line, kind: "line" })),
  ...scene.zones.map((zone) => ({ ...zone, kind: "zone" })),
];
const drawing = $("#drawing");
let tool = "line";
let draft = []; // the points of a region that is being drawn
let pointer = null;
let dragged = null; // a point of a region
let isChanged = false;

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(drawing.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.textContent = text;
  return made;
}

function onScreen([x, y]) {
  const { width, height } = drawing.getBoundingClientRect();
  return [(x * width) / scene.size[0], (y * height) / scene.size[1]];
}

/** A point near the frame's edge goes onto it, so that nothing slips past a line's end. */
function inFrame(event) {
  const box = drawing.getBoundingClientRect();
  const along = (place, shown, size) =>
    place < NEAR / 2 ? 0 : place > shown - NEAR / 2 ? size : Math.round((place * size) / shown);
  return [
    along(event.clientX - box.left, box.width, scene.size[0]),
    along(event.clientY - box.top, box.height, scene.size[1]),
  ];
}

function isNear(one, other) {
  const [[x1, y1], [x2, y2]] = [one, other].map(onScreen);
  return Math.hypot(x2 - x1, y2 - y1) < NEAR;
}

/** Forward is to the left, seen from the first point. */
function arrows(line, [[x1, y1], [x2, y2]], share) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1;
  const [x, y] = [x1 + share * (x2 - x1), y1 + share * (y2 - y1)];
  return line.directions.flatMap((word, side) => {
    const [dx, dy] = [y2 - y1, x1 - x2].map((step) => (side ? -step : step) / length);
    const at = (ahead, aside = 0) => [x + ahead * dx + aside * dy, y + ahead * dy - aside * dx];
    const [textX, textY] = at(38 + 3.5 * word.length * Math.abs(dx));
    return [
      shape("polyline", { points: [at(0), at(26), at(18, 5), at(26), at(18, -5)] }),
      shape("text", { x: textX, y: textY, class: "direction" }, word),
    ];
  });
}

function draw() {
  const unfinished = { kind: tool, points: draft.length && pointer ? [...draft, pointer] : draft };
  const names = [];
  const groups = [...regions, unfinished].map((region, place) => {
    const points = region.points.map(onScreen);
    const group = shape("g", { class: region.kind });
    group.append(shape(region.kind === "zone" ? "polygon" : "polyline", { points }));
    group.append(...points.map(([cx, cy]) => shape("circle", { cx, cy, r: 5 })));
    if (region.directions) group.append(...arrows(region, points, [0.5, 0.7, 0.35][place % 3]));
    if (region.name) {
      const [[x1, y1], [x2, y2]] = points;
      const spots = [0.15, 0.85, 0.3].map((s) => ({ x: x1 + s * (x2 - x1), y: y1 + s * (y2 - y1) }));
      const isFree = (spot) => names.every(({ x, y }) => Math.hypot((x - spot.x) / 3, y - spot.y) > 20);
      names.push(spots.find(isFree) ?? spots[0]);
      group.append(shape("text", names.at(-1), region.name));
    }
    return group;
  });
  drawing.replaceChildren(...groups);
}

function changed() {
  isChanged = true;
  say("#problem", "");
  draw();
}

function field(label, owner, key) {
  const input = element("input", { value: owner[key], ariaLabel: label, title: label });
  input.onfocus = () => input.select();
  input.oninput = () => {
    owner[key] = input.value;
    changed();
  };
  return input;
}

function button(text, action) {
  const onclick = () => {
    action();
    changed();
    list();
  };
  return element("button", { onclick }, text);
}

function list() {
  const row = (...children) => element("div", { className: "row" }, ...children);
  const items = regions.map((region, place) => {
    const remove = button("Delete", () => regions.splice(place, 1));
    const rows = [row(field("Name", region, "name"), remove)];
    if (region.directions) {
      const words = ["One direction", "The other"].map((text, n) => field(text, region.directions, n));
      rows.push(row(...words, button("Swap", () => region.points.reverse())));
    }
    return element("li", { className: region.kind }, ...rows);
  });
  $("#regions").replaceChildren(...items);
}

function finish() {
  let number = 1;
  while (regions.some((region) => region.name === `${tool} ${number}`)) number += 1;
  const directions = tool === "line" ? ["forward", "backward"] : undefined;
  regions.push({ kind: tool, name: `${tool} ${number}`, points: draft, directions });
  draft = [];
  changed();
  list();
  $("#regions li:last-child input").focus({ preventScroll: true });
}

function choose(kind) {
  [tool, draft] = [kind, []];
  for (const each of ["line", "zone"]) $(`#${each}`).ariaPressed = each === kind;
  say("#hint", HINTS[kind]);
  draw();
}

drawing.onpointerdown = (event) => {
  if (event.button) return;
  drawing.setPointerCapture(event.pointerId);
  pointer = inFrame(event);
  const points = draft.length ? [] : regions.flatMap((region) => region.points);
  dragged = points.findLast((point) => isNear(point, pointer));
  if (!dragged && tool === "line" && !draft.length) draft.push(pointer);
  draw();
};

drawing.onpointermove = (event) => {
  pointer = inFrame(event);
  if (dragged) {
    dragged.splice(0, 2, ...pointer);
    changed();
  } else if (draft.length) draw();
};

drawing.onpointerup = (event) => {
  const point = inFrame(event);
  if (event.button || dragged) dragged = null;
  else if (draft.length > 2 && [draft[0], draft.at(-1)].some((end) => isNear(end, point))) finish();
  else if (!draft.some((each) => isNear(each, point))) {
    draft.push(point);
    if (tool === "line" && draft.length === 2) finish();
  }
  draw();
};

document.onkeydown = (event) => {
  if (event.key === "Escape") choose(tool);
  if (event.key === "Enter" && draft.length > 2) {
    event.preventDefault();
    finish();
  }
};

$("#save").onclick = async () => {
  if (draft.length > 2) finish();
  const ofKind = (kind) => regions.filter((each) => each.kind === kind).map(({ kind, ...rest }) => rest);
  try {
    await request("PUT", "regions", { lines: ofKind("line"), zones: ofKind("zone") });
  } catch (error) {
    return say("#problem", error.message);
  }
  isChanged = false;
  document.body.className = "saved";
  say("#file", `Saved in ${scene.file}. You can close this page, and go on in the terminal.`);
};

for (const kind of ["line", "zone"]) $(`#${kind}`).onclick = () => choose(kind);
window.onbeforeunload = (event) => (isChanged ? event.preventDefault() : undefined);
new ResizeObserver(draw).observe($("#picture"));

$("#picture").style.setProperty("--shape", (scene.size[0] * scene.aspect) / scene.size[1]);
$("#trails").setAttribute("viewBox", `0 0 ${scene.size.join(" ")}`);
$("#trails").append(...scene.trails.map((points) => shape("polyline", { points })));
$("#with-trails").hidden = !scene.trails.length;
say("#name", scene.name);
say("#file", `Save writes ${scene.file}.`);
choose("line");
list();
