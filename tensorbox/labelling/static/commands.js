// What every key and button does.

import { $, count, toast } from "../shared/dom.js";
import { IGNORE } from "./classes.js";
import { waysToFinish } from "./controls.js";
import { bindKeys } from "./keys.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [repeats, holds] = [{ repeats: true }, { holds: true }];

export function bindCommands(page) {
  const { editor, classes, list } = page;
  const click = (selector) => () => $(selector).checkVisibility() && $(selector).click();
  const each = (keys, action) => Object.fromEntries(keys.map((key) => [key, () => action(key)]));
  const arrows = (prefix) =>
    each(Object.keys(ARROWS).map((key) => prefix + key), (key) =>
      editor.nudge(...ARROWS[key.slice(prefix.length)], Boolean(prefix)));
  const slide = (steps) => () => {
    $("#threshold").stepUp(steps);
    page.slide();
  };

  const finish = () => {
    const { usual, other } = waysToFinish(editor.sheet);
    if (other && !usual) toast("This image has no boxes. Shift+Enter confirms it as empty.");
    else page.finish("usual");
  };
  const confirmImported = () => {
    const empty = list.withStatus("imported").filter((image) => !image.boxes).length;
    const negatives = empty ? ` ${count(empty, "image")} without boxes will count as empty.` : "";
    const question = `Use all imported labels as training data, as they are?${negatives}`;
    if (confirm(question)) page.ask("POST", "confirm-imported");
  };

  const buttons = {
    "#undo": () => editor.sheet?.undo(),
    "#redo": () => editor.sheet?.redo(),
    "#fit": () => editor.view.fit(),
    "#back": () => page.goBack(),
    "#skip": () => page.goOn(),
    "#reopen": () => editor.sheet.reopen(),
    "#finish": finish,
    "#finish-otherwise": () => page.finish("other"),
    "#train": () => page.ask("POST", "training", { minutes: Number($("#minutes").value) }),
    "#stop": () => page.ask("DELETE", "training"),
    "#confirm-imported": confirmImported,
    "#keep-both": () => page.settle("both"),
    "#keep-saved": () => page.settle("saved"),
    "#keep-unsaved": () => page.settle("rival"),
    "#show-dispute": () => page.showDispute(),
    "#discard": () => page.discard(),
    "#show-keys": () => {
      document.activeElement.blur(); // or the dialog would hand Enter back to this button
      $("#keys").showModal();
    },
    "#close-keys": () => $("#keys").close(),
  };
  for (const [selector, action] of Object.entries(buttons)) $(selector).onclick = action;
  $("#threshold").oninput = () => page.slide();
  $("#order").onchange = () => page.reorder();

  bindKeys({
    Boxes: [
      ["Drag", "Draw, or move or resize the selected box"],
      ["Shift+drag", "Draw over the selected box"],
      ["B", "Add a box of the last one's size", { b: () => editor.stamp() }],
      ["Arrows", "Move the selected box", arrows(""), repeats],
      ["Shift+arrows", "Resize it", arrows("Shift+"), repeats],
      ["Delete", "Delete it", each(["Delete", "Backspace"], () => editor.remove(true))],
      ["X", "Delete the box you point at", { x: () => editor.remove(false) }],
      ["Ctrl+Z", "Undo", { "Ctrl+z": buttons["#undo"] }, repeats],
      ["Ctrl+Shift+Z", "Redo", each(["Ctrl+Shift+z", "Ctrl+y"], buttons["#redo"]), repeats],
    ],
    Selecting: [
      ["Click", "Select the box whose edge is nearest"],
      ["Click again, O", "The next box under the pointer", { o: () => editor.cycle() }],
      ["J, K", "The next or the previous box", { j: () => editor.step(1), k: () => editor.step(-1) }, repeats],
      ["Esc", "Select none, or give up a drag", { Escape: () => editor.cancel() }],
    ],
    Classes: [
      ["1 to 9", "The class of the selected box and the next ones", each([..."123456789"], (key) => classes.chooseAt(key - 1))],
      ["C, Shift+C", "The next or the previous class", { c: () => classes.step(1), "Shift+c": () => classes.step(-1) }],
      ["0, I", "Ignore region", each(["0", "i"], () => classes.choose(IGNORE))],
      ["L", "Add a class", { l: () => $("#new-class").focus() }],
      ["F2", "Rename the class, or merge it into another", { F2: () => classes.rename() }],
    ],
    Images: [
      ["Enter", "Done; accepts a new image's suggestions", { Enter: finish }],
      ["Shift+Enter", "Done the other way, or as empty", { "Shift+Enter": click("#finish-otherwise") }],
      ["U", "Reopen an image that is done", { u: click("#reopen") }],
      ["N, P", "Skip, or go back", { n: click("#skip"), p: click("#back") }],
      ["PgUp, PgDn", "Up or down the list", each(["PageUp", "PageDown"], (key) => page.open(list.neighbour(page.current, key === "PageUp" ? -1 : 1)))],
    ],
    Suggestions: [
      ["A", "Accept one; an edit accepts it too", { a: () => editor.accept() }],
      ["Shift+A", "Accept all", { "Shift+a": () => editor.sheet?.handle(editor.sheet.suggested, true) }],
      ["Shift+X", "Reject all", { "Shift+x": () => editor.sheet?.handle(editor.sheet.suggested, false) }],
      ["Comma, period", "Fewer or more of them", { ",": slide(2), ".": slide(-2) }, repeats],
      ["T, Shift+T", "Start or stop training", { t: click("#train"), "Shift+t": click("#stop") }],
    ],
    View: [
      ["Wheel, + and −", "Zoom at the pointer", each([..."+=-"], (key) => editor.zoom(key === "-" ? 0.8 : 1.25)), repeats],
      ["Space+drag", "Pan; so do right-drag and the arrows", { " ": (isDown) => editor.hold("pan", isDown) }, holds],
      ["F", "Fit the image", { f: buttons["#fit"] }],
      ["Hold H", "Hide the boxes", { h: (isDown) => editor.hold("hide", isDown) }, holds],
      ["?", "These keys", { "?": buttons["#show-keys"] }],
    ],
  });
}
