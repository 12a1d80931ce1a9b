// The panel of the model: its training, and how much correcting each model's suggestions needed.

import { $, count, element, number, say } from "../shared/dom.js";

const FIRST_TRAINING = 10; // confirmed images from which training is advised
const ENOUGH_TO_JUDGE = 5; // images confirmed with a model's help
const CLEAR_GAIN = 0.9; // a newer model still gains if it needs less than this of the corrections

const rate = ({ corrections, boxes }) => Math.round((100 * corrections) / Math.max(boxes, 1));

export function showModel({ model, training, loading, problem, efforts, classes }, done, imported) {
  say("#model", loading ? "Loading the model…" : describe(model, training, done, imported));
  $("#slider").hidden = !model;
  $("#idle").hidden = Boolean(training);
  $("#train").disabled = loading || !classes.some((each) => each.boxes);
  $("#train").classList.toggle("primary", done >= Math.max(FIRST_TRAINING, 2 * (model?.images ?? 0)));
  $("#training").hidden = !training;
  if (training) showTraining(training);
  say("#problem", problem);
  showEfforts(efforts);
}

function describe(model, training, done, imported) {
  if (model && !model.images) return model.note;
  if (model && done <= model.images) return `Trained on ${count(model.images, "image")}. ${model.note}`;
  if (model) return `Trained on ${number(model.images)} of ${number(done)} done images. ${model.note}`;
  if (training) return "Go on labelling. Suggestions appear when training ends.";
  if (done >= FIRST_TRAINING) return "Train now, and the next images open with suggested boxes.";
  if (imported) return "Confirm the imported labels, one by one or all at once, to train on them.";
  return `Label about ${FIRST_TRAINING} images and train. Then the model draws the boxes, and you correct them.`;
}

function showTraining({ seconds, left, step }) {
  Object.assign($("#training progress"), { max: seconds + left, value: seconds });
  const clock = `${Math.floor(left / 60)}:${`${Math.floor(left % 60)}`.padStart(2, "0")}`;
  const parts = [left ? `${clock} left` : "Finishing", step === null ? "starting" : `step ${number(step)}`];
  say("#training p", parts.join(" · "));
}

function showEfforts(efforts) {
  const shown = efforts.slice(-4);
  const max = Math.max(100, ...shown.map(rate));
  const row = (effort) =>
    element(
      "li",
      { title: `Boxes drawn, fixed or deleted on ${count(effort.images, "image")}` },
      effort.trainedOn ? `After ${count(effort.trainedOn, "image")}` : "Given model",
      element("progress", { max, value: rate(effort) }),
      element("b", {}, `${rate(effort)}`),
    );
  $("#efforts").hidden = !efforts.length;
  $("#efforts ul").replaceChildren(...shown.map(row));
  if (efforts.length) say("#efforts p", verdict(efforts));
}

function verdict(efforts) {
  const judged = efforts.filter((effort) => effort.images >= ENOUGH_TO_JUDGE);
  if (judged.at(-1) !== efforts.at(-1)) return "Confirm a few more images to judge this model.";
  if (judged.length < 2) return "Train again later to see whether more labels help.";
  const [before, now] = judged.slice(-2).map(rate);
  return now < CLEAR_GAIN * before
    ? "More labels still help: the last training cut the corrections."
    : "The last training saved little. More labels of this kind may not help much.";
}
