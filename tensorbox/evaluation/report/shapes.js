// The page's building blocks. Text only ever enters as text nodes, so no name can become markup.
"use strict";

const $ = (id) => document.getElementById(id);
const html = (tag, ...rest) => filled(document.createElement(tag), ...rest);
const svg = (tag, ...rest) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

function filled(element, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function show(id, ...children) {
  $(id).replaceChildren();
  filled($(id), {}, children);
}

const whole = (number) => number.toLocaleString("en");
const count = (number, noun, plural = `${noun}s`) =>
  `${whole(number)} ${number === 1 ? noun : plural}`;
const swatch = (colour) => html("span", { class: "swatch", style: `background: ${colour}` });
const legendEntry = ({ name, colour }) => html("span", {}, swatch(colour), name);

/** A row of a `.bars` grid, filled to `share`. */
function bar(name, share, colour, value, note) {
  const fill = html("div", { style: `width: ${100 * share}%; background: ${colour}` });
  return [
    html("span", {}, name),
    html("div", { class: "track" }, fill),
    html("b", {}, value),
    html("span", { class: "note" }, note),
  ];
}

/** Lines, each {name, colour, points, dot, faint}, on axes that are each {title, from, to}. */
function chart(lines, xAxis, yAxis, cursor) {
  const [left, right, top, bottom] = [44, 340, 8, 236];
  const along = (axis, value) => (value - axis.from) / (axis.to - axis.from);
  const x = (value) => left + (right - left) * along(xAxis, value);
  const y = (value) => bottom - (bottom - top) * along(yAxis, value);
  const ticks = ({ from, to }) =>
    [0, 1, 2, 3, 4, 5].map((step) => Number((from + ((to - from) * step) / 5).toPrecision(3)));
  const text = (words, attributes) =>
    svg("text", { "text-anchor": "middle", ...attributes }, String(words));
  const upright = (at, attributes) =>
    svg("line", { x1: x(at), x2: x(at), y1: top, y2: bottom, ...attributes });

  const axes = [
    ticks(xAxis).map((at) => [upright(at), text(at, { x: x(at), y: bottom + 16 })]),
    ticks(yAxis).map((at) => [
      svg("line", { x1: left, x2: right, y1: y(at), y2: y(at) }),
      text(at, { x: left - 6, y: y(at) + 4, "text-anchor": "end" }),
    ]),
    text(xAxis.title, { x: (left + right) / 2, y: bottom + 32 }),
    text(yAxis.title, { transform: `translate(10 ${(top + bottom) / 2}) rotate(-90)` }),
    cursor !== undefined && upright(cursor, { class: "cursor" }),
  ];
  const drawn = lines.map(({ name, colour, points, dot, faint }) => {
    const path = points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ");
    const style = `stroke: ${colour}; stroke-width: ${faint ? 1.2 : 2.2}`;
    const [cx, cy] = dot ? [x(dot[0]), y(dot[1])] : [];
    return [
      svg("polyline", { points: path, style }, svg("title", {}, name)),
      dot && cy >= top && svg("circle", { cx, cy, r: faint ? 3.5 : 5, style: `fill: ${colour}` }),
    ];
  });
  const plotArea = svg("svg", { height: bottom + 6 }, drawn.reverse()); // the first line on top
  const label = `${yAxis.title} against ${xAxis.title}`;
  return [
    svg("svg", { class: "chart", viewBox: "0 0 352 274", role: "img", "aria-label": label }, axes, plotArea),
    lines.length > 1 && html("div", { class: "legend" }, lines.map(legendEntry)),
  ];
}

/** An example's image. Its last child is an empty group for the boxes. */
function picture({ size: [width, height], picture: href }) {
  const image = href && svg("image", { href, width, height, preserveAspectRatio: "none" });
  const frame = { class: "picture", viewBox: `0 0 ${width} ${height}` };
  return svg("svg", frame, image, svg("g"));
}

function rectangle([x1, y1, x2, y2], kind, title) {
  const place = { x: x1, y: y1, width: x2 - x1, height: y2 - y1 };
  const look = { class: kind, style: `stroke: var(--${kind})` };
  return svg("rect", { ...place, ...look }, svg("title", {}, title));
}
