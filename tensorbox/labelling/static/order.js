// Decides which image comes next, and fetches it while the user works on the one before.

import { request, requestFile } from "../shared/api.js";
import { $, count, number, say } from "../shared/dom.js";

export class Order {
  isCompared = false; // whether the model has seen every labelled image of the review
  #visited = new Set(); // in this order. They are not offered again until the rest are done.
  #ahead = null; // { id, blob } of the image that is expected next
  #priorities = {}; // from an id to how gravely the model contradicts the image's labels
  #model = null; // the id of that model
  #hasLed = false;
  #turn = 0;
  #list;

  constructor(list) {
    this.#list = list;
  }

  get isReviewing() {
    return $("#order").value === "disagreement";
  }

  /** Call it when the user has chosen another order. */
  restart() {
    this.#visited.clear();
    [this.#ahead, this.#hasLed] = [null, false];
    this.#list.orderBy(null);
    say("#order-note", "");
  }

  /** Follows the model's progress through the labelled images. */
  async update(model) {
    if (!this.isReviewing) return;
    const priorities = await request("POST", "review");
    if (!this.isReviewing) return;
    // An image that is being edited keeps its place until it has been compared again.
    this.#priorities = { ...(model?.id === this.#model && this.#priorities), ...priorities };
    this.#model = model?.id;
    this.#list.orderBy(this.#priorities);
    const labelled = this.#list.withStatus("imported", "started", "changed", "done");
    const compared = labelled.filter(({ id }) => id in this.#priorities).length;
    const reviewed = labelled.filter((image) => image.reviewed).length;
    this.isCompared = compared === labelled.length;
    const note = `Compared ${number(compared)} of ${count(labelled.length, "image")} with the model. You have reviewed ${number(reviewed)}.`;
    say("#order-note", model ? note : "This needs a model. Train one, or start with --weights.");
  }

  /** The review's top image: once when there is any, and again when all have been compared. */
  newTop() {
    const top = this.isReviewing && (this.isCompared || !this.#hasLed) && this.#unreviewed()[0];
    this.#hasLed ||= Boolean(top);
    return top;
  }

  /** An image's file, which may have been fetched already. */
  async blob(id) {
    return (this.#ahead?.id === id && (await this.#ahead.blob)) || requestFile(`images/${id}`);
  }

  /** Notes that an image is open, and gets the one after it ready. */
  async visit(current) {
    const turn = ++this.#turn;
    this.#ahead = null;
    const id = await this.#choose(current);
    if (!id || turn !== this.#turn) return;
    this.#ahead = { id, blob: requestFile(`images/${id}`).catch(() => null) };
    await request("GET", `images/${id}/suggestions`); // the server remembers them
  }

  /** The id of the image after `current`, or nothing if no other is left to do. */
  async next(current) {
    if (current) this.#visited.add(current);
    const ahead = this.#list.images.get(this.#ahead?.id);
    if (ahead && ahead.id !== current && ahead.status !== "done" && !this.isReviewing) return ahead.id;
    const id = await this.#choose(current);
    if (id) return id;
    this.#visited = new Set(current ? [current] : []);
    return this.#choose(current);
  }

  whyNoNext() {
    if (this.isReviewing) return "You have reviewed every other image that the model has compared.";
    const isFinished = this.#list.withStatus("done").length === this.#list.images.size;
    return isFinished ? "Every image is done. Stop the command to see what is next." : "No other image is left to do.";
  }

  #unreviewed() {
    const ids = Object.keys(this.#priorities).filter((id) => this.#list.images.get(id)?.reviewed === false);
    return ids.sort((a, b) => this.#priorities[b] - this.#priorities[a]);
  }

  async #choose(current) {
    const passed = new Set(current ? [...this.#visited, current] : this.#visited);
    if (this.isReviewing) return this.#unreviewed().find((id) => !passed.has(id));
    const images = [...this.#list.images.values()];
    if ($("#order").value === "name") {
      const index = images.findIndex((image) => image.id === current);
      const others = [...images.slice(index + 1), ...images.slice(0, Math.max(index, 0))];
      return others.find((image) => image.status !== "done")?.id;
    }
    const [begun] = this.#list.withStatus("started", "changed").filter(({ id }) => !passed.has(id));
    return begun?.id ?? (await request("POST", "next", { skipped: [...passed] })).id;
  }
}
