// Box geometry in the image's pixels.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const area = (box) => (box.x2 - box.x1) * (box.y2 - box.y1);
export const centre = (box) => ({ x: (box.x1 + box.x2) / 2, y: (box.y1 + box.y2) / 2 });
export const around = ({ x, y }, reach) => ({ x1: x - reach, y1: y - reach, x2: x + reach, y2: y + reach });

export function intersection(a, b) {
  const width = Math.min(a.x2, b.x2) - Math.max(a.x1, b.x1);
  return width <= 0 ? 0 : width * Math.max(Math.min(a.y2, b.y2) - Math.max(a.y1, b.y1), 0);
}

export function iou(a, b) {
  const shared = intersection(a, b);
  return shared && shared / (area(a) + area(b) - shared);
}

/** Pairs boxes one to one, closest first. Returns a map from each paired box to its partner. */
export function pairUp(first, second, leastIou) {
  const pairs = [];
  const fromLeft = second.toSorted((a, b) => a.x1 - b.x1);
  for (const a of first) {
    const leftmost = a.x2 - (a.x2 - a.x1) / leastIou; // a box that starts before it overlaps too little
    for (let index = firstFrom(fromLeft, leftmost); fromLeft[index]?.x1 < a.x2; index++) {
      const b = fromLeft[index];
      const overlap = iou(a, b);
      if (overlap >= leastIou) pairs.push({ a, b, overlap });
    }
  }
  const partners = new Map();
  for (const { a, b } of pairs.sort((p, q) => q.overlap - p.overlap)) {
    if (!partners.has(a) && !partners.has(b)) partners.set(a, b).set(b, a);
  }
  return partners;
}

/** The index of the first box whose x1 is `x` or more, among boxes that are sorted by x1. */
function firstFrom(boxes, x) {
  let [low, high] = [0, boxes.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (boxes[middle].x1 < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The boxes within `reach` of a point. The one whose outline, or dot, is nearest comes first. */
export function boxesAt(boxes, { x, y }, reach, isDot = () => false) {
  const depth = (box) =>
    isDot(box) ? -Math.hypot(x - centre(box).x, y - centre(box).y) : Math.min(x - box.x1, box.x2 - x, y - box.y1, box.y2 - y);
  return boxes
    .filter((box) => depth(box) >= -reach)
    .sort((a, b) => Math.abs(depth(a)) - Math.abs(depth(b)) || area(a) - area(b));
}

/** The sides that a drag from this point moves: some, all four from inside, or none. */
export function sidesAt(box, { x, y }, reach) {
  if (!boxesAt([box], { x, y }, reach).length) return [];
  const near = (value, low, high) => {
    const inward = Math.min(reach, (box[high] - box[low]) / 4); // a small box keeps a middle
    return value <= box[low] + inward ? [low] : value >= box[high] - inward ? [high] : [];
  };
  const sides = [...near(x, "x1", "x2"), ...near(y, "y1", "y2")];
  return sides.length ? sides : ["x1", "y1", "x2", "y2"];
}

/** `box` with some of its sides shifted. It stays in the image, and its corners stay in order. */
export function shifted(box, sides, dx, dy, { width, height }) {
  const result = { ...box };
  for (const [low, high, step, end] of [["x1", "x2", dx, width], ["y1", "y2", dy, height]]) {
    const moving = [low, high].filter((side) => sides.includes(side));
    // An imported box may reach past the image. It is not pulled in, but goes no farther out.
    const least = Math.min(0, ...moving.map((side) => box[side]));
    const most = Math.max(end, ...moving.map((side) => box[side]));
    const allowed = moving.reduce((d, side) => clamp(d, least - box[side], most - box[side]), step);
    for (const side of moving) result[side] = Math.round((box[side] + allowed) * 100) / 100;
    if (result[low] > result[high]) [result[low], result[high]] = [result[high], result[low]];
  }
  return result;
}
