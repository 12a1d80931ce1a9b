// The worst images and the possible labelling gaps of `view`.

const isInView = (label) => view.label === null || label === view.label;

/** The rectangles of one of the worst images, by their part in the story. */
function boxesOf({ objects, predictions, regions }) {
  const isFound = ({ found_at, label }) => found_at !== null && found_at >= cutOf(label);
  const object = (kind, words) => ({ box, label }) => rectangle(box, kind, `${data.classes[label]}: ${words}`);
  const prediction = ({ box, label, score, kind, on, duplicate_at }) => {
    const verdict = duplicate_at !== null && duplicate_at >= cutOf(on) ? "duplicate" : data.kinds[kind];
    return rectangle(box, verdict, `${data.classes[label]} ${score.toFixed(3)}: ${verdict.replace("_", " ")}`);
  };
  const kept = predictions.filter(({ label, on, score }) => (isInView(label) || isInView(on)) && score >= cutOf(label));
  const isFalse = ({ kind }) => data.kinds[kind] in ERRORS;
  return {
    regions: regions.map((box) => rectangle(box, "ignored", "ignore region")),
    found: objects.filter((each) => isInView(each.label) && isFound(each)).map(object("correct", "found")),
    unfound: objects.filter((each) => isInView(each.label) && !isFound(each)).map(object("missed", "not found")),
    right: kept.filter((each) => !isFalse(each)).map(prediction),
    wrong: kept.filter(isFalse).map(prediction),
  };
}

/** Large boxes go first, so that the small ones on top can be pointed at. */
function setBoxes(image, ...groups) {
  const area = (box) => box.getAttribute("width") * box.getAttribute("height");
  image.lastChild.replaceChildren(...groups.flat().sort((a, b) => area(b) - area(a)));
  return image;
}

const captioned = (image, example, ...lines) =>
  html("figure", { title: example.path }, image, html("figcaption", {}, lines));

function legend(examples) {
  const kinds = { correct: { name: "Correct" }, ...ERRORS, missed: { name: "Object not found (dashed)" } };
  if (examples.some(({ regions }) => regions.length)) kinds.ignored = { name: "Ignored" };
  return Object.entries(kinds).map(([key, { name }]) => legendEntry({ name, colour: `var(--${key})` }));
}

function zoom(example) {
  const { regions, found, unfound, right, wrong } = boxesOf(example);
  const side = (words, ...groups) =>
    captioned(setBoxes(picture(example), ...groups), example, html("span", {}, words));
  show("zoom-title", example.name);
  show("zoom-legend", legend([example]));
  show(
    "zoom-pictures",
    side(`Truth: ${count(found.length + unfound.length, "object")}, ${whole(unfound.length)} not found`, regions, found, unfound),
    side(`Predictions: ${count(right.length + wrong.length, "box", "boxes")}, ${whole(wrong.length)} wrong`, right, wrong),
  );
  $("zoom").showModal();
}

// Each figure is made once, since the slider changes only its boxes.
const imageFigures = new Map(Object.entries(data.images).map(([index, example]) => {
  const image = picture(example);
  const button = html("button", { "aria-label": `Enlarge ${example.name}` }, image);
  button.onclick = () => zoom(example);
  const tally = html("span", { class: "note" });
  const figure = captioned(button, example, html("span", {}, example.name), tally);
  return [Number(index), { example, image, tally, figure }];
}));

function drawBoxes() {
  for (const { example, image, tally } of view.worst.map((index) => imageFigures.get(index))) {
    const { regions, unfound, right, wrong } = boxesOf(example);
    setBoxes(image, regions, right, unfound, wrong);
    tally.textContent = `${whole(unfound.length)} not found, ${count(wrong.length, "false alarm")}`;
  }
}

function drawGalleries() {
  const examples = view.worst.map((index) => data.images[index]);
  show("box-legend", examples.length ? legend(examples) : "No image has an error.");
  show("worst", view.worst.map((index) => imageFigures.get(index).figure));

  const shown = view.gaps.length < view.gap_count ? ` These are the ${view.gaps.length} most confident.` : "";
  const weak = view.label === null && data.weak_classes.length > 0 &&
    ` Left out, because the model finds them too poorly to question their labels: ${data.weak_classes.join(", ")}.`;
  const gaps = view.gap_count
    ? `${count(view.gap_count, "confident detection")} with no label, in red; labelled objects are green.${shown} ` +
      "Each is either the model's mistake or an object that the labels lack. metrics.json has their places."
    : "Every confident detection has a label near it.";
  show("gap-summary", view.is_reliable
    ? [gaps, weak]
    : "The model is too weak to question these labels: its false alarms are most likely its own mistakes.");
  show("gaps", view.gaps.map((index) => {
    const gap = data.gaps[index];
    const labelled = gap.labelled.map((box) => rectangle(box, "correct", "labelled"));
    const image = setBoxes(picture(gap), labelled, rectangle(gap.box, "background", gap.corners.join(", ")));
    const what = html("span", {}, html("b", {}, gap.score.toFixed(2)), ` ${data.classes[gap.label]}`);
    return captioned(image, gap, what, html("span", { class: "note" }, gap.name.replace(/\.\w+$/, "")));
  }));
}
