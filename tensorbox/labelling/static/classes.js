// The panel of classes: choosing the one to draw with, adding and renaming.

import { request } from "../shared/api.js";
import { $, element, number, toast } from "../shared/dom.js";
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
      this.choose(await this.#send({ name }));
    };
  }

  update(classes) {
    this.#classes = classes;
    this.#render();
  }

  nameOf({ label, ignore }) {
    const name = this.#classes.find((each) => each.id === label)?.name;
    return ignore ? `ignore ${name ?? "region"}` : name;
  }

  /** Takes a class's id, which is also its place in the list, or IGNORE. */
  choose(id) {
    if (id !== IGNORE && !this.#classes[id]) return;
    if (id !== IGNORE) this.#lastClass = id;
    this.#editor.paint(id === IGNORE ? IGNORE : { label: id, ignore: false });
    this.#render();
    $("#classes [aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  /** A new image starts with a class again, or its objects would be drawn as ignore regions. */
  leaveIgnore() {
    this.choose(this.#lastClass);
  }

  step(direction) {
    const { length } = this.#classes;
    this.choose((this.#lastClass + direction + length) % length);
  }

  rename(id = this.#editor.brush.label) {
    if (id === null || $("#classes input")) return;
    const { name } = this.#classes[id];
    const field = element("input", { value: name, maxLength: 100, ariaLabel: "New name" });
    field.onkeydown = ({ key, isComposing }) => {
      if (key === "Escape") field.value = name;
      if ((key === "Escape" || key === "Enter") && !isComposing) field.blur();
    };
    field.onclick = (event) => event.stopPropagation();
    field.onblur = () => {
      field.onblur = null;
      field.replaceWith(element("span", { className: "name" }, name));
      if (field.value !== name) this.#send({ id, name: field.value });
    };
    $("#classes").children[id].querySelector(".name").replaceWith(field);
    field.focus();
    field.select();
  }

  async #send(change) {
    try {
      const { id } = await request("POST", "classes", change);
      await this.#onChange();
      return id;
    } catch (error) {
      toast(`Not saved: ${error.message}`);
    }
  }

  #render() {
    const contents = JSON.stringify([this.#classes, this.#editor.brush]);
    if (contents === this.#shown || $("#classes input")) return;
    this.#shown = contents;
    const rows = this.#classes.map(({ id, name, boxes }) => {
      const rename = element("button", { className: "quiet", title: "Rename (F2)" }, "Rename");
      rename.onclick = (event) => {
        event.stopPropagation();
        this.rename(id);
      };
      const figure = element("span", { className: "note" }, number(boxes));
      return this.#row(id, { label: id }, id < 9 ? `${id + 1}` : "", name, rename, figure);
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
