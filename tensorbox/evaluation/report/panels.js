// Each panel shows `view`, one class or all, at the threshold with the index `step`.

const data = JSON.parse($("data").textContent);
let view = data.views[0];
let step = data.thresholds.indexOf(data.min_conf);

const MOST_CURVES = 9;
const MOST_CONFUSED = 20;
const ERRORS = {
  missed: {
    name: "Missed",
    meaning: "an object with no box on it",
    advice: "Lower the threshold, or see below whether small or overlapped objects are the ones lost.",
  },
  duplicate: {
    name: "Duplicate",
    meaning: "a second box on one object, of any class",
    advice: "A lower --tau merges more boxes, at some cost in recall where objects overlap.",
  },
  misplaced: {
    name: "Misplaced",
    meaning: "a box that overlaps an object, but too little",
    advice: "See in the worst images whether the boxes are loose, or sit on unlabelled neighbours. Longer training and a larger image scale tighten boxes.",
  },
  wrong_class: {
    name: "Wrong class",
    meaning: "an object whose best box has another class",
    advice: "The confusion matrix shows which classes. Check their labels, add examples, or merge them with data.rename.",
  },
  background: {
    name: "Background",
    meaning: "a box where nothing is labelled",
    advice: "First see whether they are real objects that lack a label: the likely ones are at the end of this page. If not, raise the threshold, train for longer, or add images of such background.",
  },
};

const threshold = () => data.thresholds[step];
const colourOf = ({ colour }, ofAll = "var(--ink)") =>
  colour ? `color-mix(in srgb, rgb(${colour}) 88%, black)` : ofAll;
const isInView = ({ label }) => view.label === null || label === view.label;
const hasBoxes = ({ at }, index) => at.true_positives[index] + at.false_positives[index] > 0;

function figure(of, name) {
  if (name === "precision" && !hasBoxes(of, step)) return "–";
  return of.at[name][step].toFixed(name === "count_error" ? 2 : 3);
}

function drawControls() {
  show("threshold-value", threshold().toFixed(3));
  for (const name of ["precision", "recall", "f1", "count_error"]) show(name, figure(view, name));
}

function drawCharts() {
  const share = (title) => ({ title, from: 0, to: 1 });
  const largest = [...data.views].sort((a, b) => b.objects - a.objects).slice(0, MOST_CURVES);
  const curves = [...new Set([view, ...largest])].map((each) => ({
    name: each.name,
    colour: colourOf(each),
    points: each.curve,
    dot: hasBoxes(each, step) && [each.at.recall[step], each.at.precision[step]],
    faint: each !== view,
  }));
  show("curves", chart(curves, share("recall"), share("precision")));

  const thresholds = { title: "threshold", from: data.thresholds[0], to: data.thresholds.at(-1) };
  const line = (key, name, colour) => {
    const isDefined = (_, index) => key !== "precision" || hasBoxes(view, index);
    const points = data.thresholds.map((at, index) => [at, view.at[key][index]]);
    return { name, colour, points: points.filter(isDefined), dot: isDefined(0, step) && points[step] };
  };
  const shares = [
    line("precision", "Precision", "var(--precision)"),
    line("recall", "Recall", "var(--recall)"),
    line("f1", "F1", "var(--accent)"),
  ];
  show("trade-off", chart(shares, thresholds, share("share"), threshold()));

  // Low thresholds give huge errors, which would flatten the part of the curve that matters.
  const errors = view.at.count_error;
  const needed = Math.max(errors.at(-1), 2 * Math.min(...errors), 0.1);
  const unit = 10 ** Math.floor(Math.log10(needed));
  const to = unit * [1.5, 2.5, 5, 7.5, 10].find((factor) => factor * unit >= needed);
  const counting = [line("count_error", "Count error", "var(--accent)")];
  show("counting", chart(counting, thresholds, { title: "boxes per image", from: 0, to }, threshold()));
  const bias = view.at.count_bias[step];
  const lean = `${Math.abs(bias).toFixed(2)} too ${bias > 0 ? "many" : "few"}`;
  show("count-bias", `Off by ${figure(view, "count_error")} an image`, bias ? `; ${lean} on balance.` : ".");
}

function drawErrors() {
  const { at } = view;
  const rows = Object.entries(ERRORS).map(([key, error]) => ({ ...error, key, number: at.errors[key][step] }));
  const total = rows.reduce((sum, { number }) => sum + number, 0);
  const largest = rows.reduce((a, b) => (b.number > a.number ? b : a));
  show(
    "error-summary",
    `${whole(at.true_positives[step])} of ${count(view.objects, "object")} found, `,
    `with ${count(at.false_positives[step], "false alarm")}. `,
    "An object under a misplaced or wrong-class box is not also counted as missed.",
  );
  show("errors", rows.map(({ key, name, meaning, number }) =>
    bar(name, number / (largest.number || 1), `var(--${key})`, whole(number), meaning)));
  const lead = `${largest.name}: ${Math.round((100 * largest.number) / total)}% of the errors. `;
  show("advice", total > 0 && [html("b", {}, lead), largest.advice]);

  for (const key of ["recall_by_size", "recall_by_overlap"]) {
    const colour = colourOf(view, "var(--accent)");
    show(key, at[key].map(({ range, objects, recall }) =>
      bar(range, recall[step], colour, recall[step].toFixed(3), count(objects, "object"))));
  }
}

const heading = (name, ...before) => html("th", { title: name }, before, html("span", {}, name));

function drawClasses() {
  const titles = ["Class", "Objects", "AP50", "AP", "Precision", "Recall", "Count error"];
  const rows = data.views.map((each) => {
    const ends = each.AP_interval?.map((end) => end.toFixed(2)).join("–");
    const fixed = [whole(each.objects), each.AP50.toFixed(3), [each.AP.toFixed(3), ends && html("span", { class: "note" }, ` ${ends}`)]];
    const live = ["precision", "recall", "count_error"].map((name) => figure(each, name));
    const cells = [...fixed, ...live].map((text) => html("td", {}, text));
    const look = each === view ? { class: "chosen" } : {};
    return html("tr", look, heading(each.name, swatch(colourOf(each))), cells);
  });
  show("classes", html("tr", {}, titles.map((title) => heading(title))), rows);
}

function drawConfusion() {
  const none = data.classes.length;
  const cells = new Map();
  const totals = Array(none + 1).fill(0);
  const mistakes = new Map();
  for (const [truth, said, numbers] of data.confusion) {
    cells.set(`${truth} ${said}`, numbers[step]);
    totals[truth] += numbers[step];
    for (const label of [truth, said]) {
      mistakes.set(label, (mistakes.get(label) ?? 0) + (truth === said ? 0 : numbers[step]));
    }
  }
  mistakes.delete(none);
  const worst = [...mistakes.keys()].sort((a, b) => mistakes.get(b) - mistakes.get(a));
  const labels = [...worst.slice(0, MOST_CONFUSED).sort((a, b) => a - b), none];
  const cell = (truth, said) => {
    if (truth === none && said === none) return html("td");
    const number = cells.get(`${truth} ${said}`) ?? 0;
    const strength = number && 8 + (50 * number) / totals[truth];
    const tint = `var(--${truth === said ? "correct" : "background"}) ${strength}%`;
    const style = `background: color-mix(in srgb, ${tint}, var(--page))`;
    return html("td", { style }, number ? whole(number) : "·");
  };
  const cut = worst.length > MOST_CONFUSED && ` These are the ${MOST_CONFUSED} classes with the most errors.`;
  show("confusion-note", "Rows are the truth and columns the predictions. The cells between two classes are the wrong-class errors.", cut);
  $("confusion").classList.toggle("many", labels.length > 5);
  show(
    "confusion",
    html("tr", {}, html("th"), labels.map((said) => heading(data.classes[said] ?? "not found"))),
    labels.map((truth) =>
      html("tr", {}, heading(data.classes[truth] ?? "false alarm"), labels.map((said) => cell(truth, said)))),
  );
}

/** The rectangles of one of the worst images, by their part in the story. */
function boxesOf({ objects, predictions, regions }) {
  const isFound = ({ found_at }) => found_at !== null && found_at >= threshold();
  const object = (kind, words) => ({ box, label }) => rectangle(box, kind, `${data.classes[label]}: ${words}`);
  const prediction = ({ box, label, score, kind, duplicate_at }) => {
    const verdict = duplicate_at !== null && duplicate_at >= threshold() ? "duplicate" : data.kinds[kind];
    return rectangle(box, verdict, `${data.classes[label]} ${score.toFixed(3)}: ${verdict.replace("_", " ")}`);
  };
  const kept = predictions.filter((each) => isInView(each) && each.score >= threshold());
  const isFalse = ({ kind }) => data.kinds[kind] in ERRORS;
  return {
    regions: regions.map((box) => rectangle(box, "ignored", "ignore region")),
    found: objects.filter((each) => isInView(each) && isFound(each)).map(object("correct", "found")),
    unfound: objects.filter((each) => isInView(each) && !isFound(each)).map(object("missed", "not found")),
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

function zoom(example) {
  const { regions, found, unfound, right, wrong } = boxesOf(example);
  const side = (words, ...groups) =>
    captioned(setBoxes(picture(example), ...groups), example, html("span", {}, words));
  show("zoom-title", example.path);
  show(
    "zoom-pictures",
    side(`Truth: ${count(found.length + unfound.length, "object")}, ${whole(unfound.length)} not found`, regions, found, unfound),
    side(`Predictions: ${count(right.length + wrong.length, "box", "boxes")}, ${whole(wrong.length)} wrong`, right, wrong),
  );
  $("zoom").showModal();
}

const worstImages = data.worst.map((example) => {
  const image = picture(example);
  const button = html("button", { "aria-label": `Enlarge ${example.name}` }, image);
  button.onclick = () => zoom(example);
  const tally = html("span", { class: "note" });
  return { example, image, tally, figure: captioned(button, example, html("span", {}, example.name), tally) };
});

function drawWorstImages() {
  for (const { example, image, tally } of worstImages) {
    const { regions, unfound, right, wrong } = boxesOf(example);
    setBoxes(image, regions, right, unfound, wrong);
    tally.textContent = `${whole(unfound.length)} not found, ${count(wrong.length, "false alarm")}`;
  }
}

function drawGalleries() {
  const kinds = { correct: { name: "Correct" }, ...ERRORS, missed: { name: "Object not found (dashed)" } };
  if (data.worst.some(({ regions }) => regions.length)) kinds.ignored = { name: "Ignored" };
  const legend = Object.entries(kinds).map(([key, { name }]) => legendEntry({ name, colour: `var(--${key})` }));
  show("box-legend", data.worst.length ? legend : "No image has an error.");
  show("worst", worstImages.map(({ figure }) => figure));

  const shown = data.gaps.length < data.gap_count ? ` These are the ${data.gaps.length} most confident.` : "";
  const weak = data.weak_classes.length > 0 &&
    ` Left out, because the model finds them too poorly to question their labels: ${data.weak_classes.join(", ")}.`;
  const gaps = data.gap_count
    ? `${count(data.gap_count, "confident detection")} with no label, in red; labelled objects are green.${shown} ` +
      "Each is either the model's mistake or an object that the labels lack. metrics.json has their places."
    : "Every confident detection has a label near it.";
  show("gap-summary", data.has_reliable_class
    ? [gaps, weak]
    : "The model is too weak to question the labels: its false alarms are most likely its own mistakes.");
  show("gaps", data.gaps.map((gap) => {
    const labelled = gap.labelled.map((box) => rectangle(box, "correct", "labelled"));
    const image = setBoxes(picture(gap), labelled, rectangle(gap.box, "background", gap.corners.join(", ")));
    const what = html("span", {}, html("b", {}, gap.score.toFixed(2)), ` ${data.classes[gap.label]}`);
    return captioned(image, gap, what, html("span", { class: "note" }, gap.name.replace(/\.\w+$/, "")));
  }));
}

function draw() {
  for (const panel of [drawControls, drawCharts, drawErrors, drawClasses, drawConfusion, drawWorstImages]) panel();
}

const indexOfLeast = (values) => values.indexOf(Math.min(...values));

function moveTo(index) {
  step = index;
  $("threshold").value = threshold();
  draw();
}

$("threshold").oninput = ({ target }) => {
  step = indexOfLeast(data.thresholds.map((at) => Math.abs(at - target.value)));
  draw();
};
$("best-f1").onclick = () => moveTo(view.at.f1.lastIndexOf(Math.max(...view.at.f1)));
$("best-count").onclick = () => moveTo(indexOfLeast(view.at.count_error));
$("class").onchange = ({ target }) => {
  view = data.views[target.selectedIndex];
  draw();
};
$("zoom").onclick = ({ target }) => target === $("zoom") && target.close();

show("class", data.views.map(({ name }) => html("option", {}, name)));
$("class").hidden = data.views.length === 1;
drawGalleries();
moveTo(step);
