// The panel of classes: choosing the one to draw with, and adding, renaming, merging and removing.

import { request } from "../shared/api.js";
import { $, count, element, number, toast } from "../shared/dom.js";
import { colourOf } from "./view.js";

export const IGNORE = { label: null, ignore: true };

export class ClassPanel {
  #classes = [];
  #shown = ""; // what the rows were last made from
  #lastClass = 0;
  #editor;
  #onChange;

  /** `onChange()` resolves once the page has the server's new state. */
  constructor(editor, onChange) {
    this.#editor = editor;
    this.#onChange = onChange;
    $("#new-class").onkeydown = async ({ key, target, isComposing }) => {
      if (isComposing) return;
      if (key === "Escape") target.blur();
      if (key !== "Enter" || !target.value.trim()) return;
      const name = target.value;
      target.value = "";
      target.blur();
      const added = await this.#send("POST", { name });
      editor.cancel(); // the new class is for the next box, and not for the selected one
      if (added) this.choose(added.id);
    };
  }

  update(classes) {
    this.#classes = classes;
    if (!this.#find(this.#lastClass)) {
      this.#editor.cancel();
      this.chooseAt(0);
    }
    this.#render();
  }

  nameOf({ label, ignore }) {
    const name = this.#find(label)?.name ?? (ignore ? "region" : "");
    return ignore ? `ignore ${name}` : name;
  }

  /** Takes a class's id, or IGNORE. */
  choose(id) {
    if (id !== IGNORE && !this.#find(id)) return;
    if (id !== IGNORE) this.#lastClass = id;
    this.#editor.paint(id === IGNORE ? IGNORE : { label: id, ignore: false });
    this.#render();
    $("#classes [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  chooseAt(place) {
    this.choose(this.#classes[place]?.id);
  }

  /** A new image starts with a class again, or its objects would be drawn as ignore regions. */
  leaveIgnore() {
    this.choose(this.#lastClass);
  }

  step(direction) {
    const { length } = this.#classes;
    this.chooseAt((this.#placeOf(this.#lastClass) + direction + length) % length);
  }

  rename(id = this.#editor.brush.label) {
    if (id === null || $("#classes input")) return;
    const { name } = this.#find(id);
    const field = element("input", { value: name, maxLength: 100, ariaLabel: "New name" });
    field.onkeydown = ({ key, isComposing }) => {
      if (key === "Escape") field.value = name;
      if ((key === "Escape" || key === "Enter") && !isComposing) field.blur();
    };
    field.onclick = (event) => event.stopPropagation();
    field.onblur = () => {
      field.onblur = null;
      field.replaceWith(element("span", { className: "name" }, name));
      if (field.value !== name) this.#renameOrMerge(id, field.value);
    };
    $("#classes").children[this.#placeOf(id)].querySelector(".name").replaceWith(field);
    field.focus();
    field.select();
  }

  #find(id) {
    return this.#classes[this.#placeOf(id)];
  }

  #placeOf(id) {
    return this.#classes.findIndex((each) => each.id === id);
  }

  #renameOrMerge(id, name) {
    const other = this.#classes.find((each) => each.id !== id && each.name.toLowerCase() === name.trim().toLowerCase());
    if (other) this.#remove(id, other);
    else this.#send("PUT", { id, name });
  }

  #remove(id, successor) {
    const { name, allBoxes } = this.#find(id);
    const boxes = `its ${count(allBoxes, "box")} in all images`;
    const question = successor ? `Merge "${name}" into "${successor.name}", with ${boxes}?` : `Remove "${name}", and delete ${boxes}?`;
    if (confirm(`${question} This cannot be undone.`)) this.#send("DELETE", { id, successor: successor?.id });
  }

  async #send(method, change) {
    const answer = await request(method, "classes", change).catch((error) => toast(`Not saved: ${error.message}`));
    await this.#onChange();
    return answer;
  }

  #render() {
    const contents = JSON.stringify([this.#classes, this.#editor.brush]);
    if (contents === this.#shown || $("#classes input")) return;
    this.#shown = contents;
    const rows = this.#classes.map(({ id, name, boxes }, place) => {
      const rename = button("Rename", "Rename (F2). Another class's name merges the two.", () => this.rename(id));
      const remove = button("×", "Remove the class", () => this.#remove(id));
      const figure = element("span", { className: "note" }, number(boxes));
      return this.#row(id, { label: id }, place < 9 ? `${place + 1}` : "", name, rename, remove, figure);
    });
    $("#classes").replaceChildren(...rows, this.#row(IGNORE, IGNORE, "0", "Ignore region"));
  }

  #row(choice, brush, key, name, ...more) {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colourOf(brush);
    return element(
      "li",
      { ariaCurrent: brush.label === this.#editor.brush.label, onclick: () => this.choose(choice) },
      element("kbd", {}, key),
      swatch,
      element("span", { className: "name", title: name }, name),
      ...more,
    );
  }
}

function button(text, title, action) {
  const onclick = (event) => {
    event.stopPropagation();
    action();
  };
  return element("button", { className: "quiet", title, onclick }, text);
}
