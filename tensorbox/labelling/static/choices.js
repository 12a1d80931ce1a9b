// The positions of the page's menus and its slider. The browser keeps them for each folder.

import { $, say } from "../shared/dom.js";

const MENUS = ["#order", "#minutes"];

export class Choices {
  #key;
  #values;
  #thresholds = new Map(); // each model's own, by its id

  /** `defaults` holds a menu's value until the user chooses one. */
  constructor(folderId, defaults) {
    this.#key = `tensorbox-choices/${folderId}`;
    this.#values = JSON.parse(localStorage.getItem(this.#key)) ?? {};
    for (const menu of MENUS) {
      $(menu).value = this.#values[menu] ?? defaults[menu] ?? $(menu).value;
      $(menu).addEventListener("change", () => this.#set(menu, $(menu).value));
    }
  }

  knows(model) {
    return this.#thresholds.has(model);
  }

  meet({ id, threshold }) {
    this.#thresholds.set(id, threshold);
  }

  slide(model) {
    this.#set(this.#sliderOf(model), Number($("#threshold").value));
  }

  /** Shows a model's slider, and returns its position as a multiple of the model's threshold. */
  leastMargin(model) {
    if (!this.knows(model)) return Infinity;
    const own = this.#thresholds.get(model);
    const value = this.#values[this.#sliderOf(model)] ?? Math.min(Math.floor(100 * own) / 100, 0.95);
    $("#threshold").min = Math.min(0.05, Math.ceil(50 * own) / 100);
    $("#threshold").value = value;
    say("#slider output", value.toFixed(2));
    return Math.floor((1000 * value) / own) / 1000; // a margin comes rounded
  }

  #sliderOf(model) {
    return `${model} at ${this.#thresholds.get(model)}`;
  }

  #set(name, value) {
    this.#values[name] = value;
    localStorage.setItem(this.#key, JSON.stringify(this.#values));
  }
}
