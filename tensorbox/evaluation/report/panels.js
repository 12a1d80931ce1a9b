// Each panel shows `view`, one class or all, at the threshold with the index `step`.
// The index after the slider's last is `AS_SCORED`, at which each class has its own threshold.

const data = JSON.parse($("data").textContent);
const AS_SCORED = data.thresholds.length;
let view = data.views[0];
let step = AS_SCORED;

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

const threshold = (of = view) => data.thresholds[step] ?? of.min_conf;
const cutOf = (label) => data.thresholds[step] ?? data.cuts[label];
const isByClass = ({ label }) => label === null && step === AS_SCORED && new Set(data.cuts).size > 1;
const thresholdText = (of) => (isByClass(of) ? "by class" : threshold(of).toFixed(3));
const colourOf = ({ colour }, ofAll = "var(--ink)") =>
  colour ? `color-mix(in srgb, rgb(${colour}) 88%, black)` : ofAll;
const hasBoxes = ({ at }, index) => at.true_positives[index] + at.false_positives[index] > 0;

function figure(of, name) {
  if (name === "precision" && !hasBoxes(of, step)) return "–";
  if (name === "bias") {
    const counted = of.at.true_positives[step] + of.at.false_positives[step];
    const signed = { style: "percent", signDisplay: "exceptZero" };
    return of.objects ? (counted / of.objects - 1).toLocaleString("en", signed) : "–";
  }
  return of.at[name][step].toFixed(name === "count_error" ? 2 : 3);
}

function drawControls() {
  show("threshold-value", thresholdText(view));
  for (const name of ["precision", "recall", "f1", "bias", "count_error"]) show(name, figure(view, name));
  for (const place of document.querySelectorAll(".of-class")) {
    place.textContent = view.label === null ? "" : `: ${view.name}`;
  }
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
    return { name, colour, points: points.filter(isDefined), dot: isDefined(0, step) && [threshold(), view.at[key][step]] };
  };
  const shares = [
    line("precision", "Precision", "var(--precision)"),
    line("recall", "Recall", "var(--recall)"),
    line("f1", "F1", "var(--accent)"),
  ];
  show("trade-off", chart(shares, thresholds, share("share"), threshold()));

  // Low thresholds give huge errors, which would flatten the part of the curve that matters.
  const errors = view.at.count_error.slice(0, AS_SCORED);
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
    view.label !== null && " An error on an object counts for that object's class, whatever the class of the box.",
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

const heading = (name) => html("th", { title: name }, html("span", {}, name));

function drawClasses() {
  const titles = ["Class", "Objects", "AP50", "AP", "Threshold", "Precision", "Recall", "Count bias", "Off an image"];
  const [all, ...classes] = data.views;
  const rows = [...classes.sort((a, b) => a.AP - b.AP), all].map((each) => {
    const ends = each.AP_interval?.map((end) => end.toFixed(2)).join("–");
    const fixed = [whole(each.objects), each.AP50.toFixed(3), [each.AP.toFixed(3), ends && html("span", { class: "note" }, ` ${ends}`)]];
    const live = ["precision", "recall", "bias", "count_error"].map((name) => figure(each, name));
    const cells = [...fixed, thresholdText(each), ...live].map((text) => html("td", {}, text));
    const name = html("button", { "aria-pressed": each === view }, swatch(colourOf(each)), each.name);
    const look = { "data-view": data.views.indexOf(each), class: each === view ? "chosen" : "" };
    return html("tr", look, html("th", { title: each.name }, name), cells);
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
