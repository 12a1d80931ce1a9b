// Decides which image comes next, and fetches it while the user works on the one before.

import { request, requestFile } from "../shared/api.js";
import { $, count, number, say } from "../shared/dom.js";

export class Order {
  #visited = new Set(); // in this order. They are not offered again until the rest are done.
  #ahead = null; // { id, blob } of the image that is expected next
  #disagreements = {};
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
    this.#ahead = null;
    this.#list.orderBy(null);
    say("#order-note", "");
  }

  /** Follows the model's progress through the labelled images. */
  async update(model) {
    if (!this.isReviewing) return;
    const disagreements = await request("POST", "disagreements");
    if (!this.isReviewing) return;
    this.#list.orderBy((this.#disagreements = disagreements));
    const labelled = count(this.#list.withStatus("imported", "started", "done").length, "image");
    const compared = `Compared ${number(Object.keys(disagreements).length)} of ${labelled} with the model.`;
    const legend = "A white corner marks a box that it doubts.";
    say("#order-note", model ? `${compared} ${legend}` : "This needs a model. Train one, or start with --weights.");
  }

  /** An image's file, which may have been fetched already. */
  async blob(id) {
    return (this.#ahead?.id === id && (await this.#ahead.blob)) || requestFile(`images/${id}`);
  }

  /** Notes that an image is open, and gets the one after it ready. */
  async visit(current) {
    const turn = ++this.#turn;
    this.#visited.add(current);
    this.#ahead = null;
    const id = await this.#choose(current);
    if (!id || turn !== this.#turn) return;
    this.#ahead = { id, blob: requestFile(`images/${id}`).catch(() => null) };
    await request("GET", `images/${id}/suggestions`); // the server remembers them
  }

  /** The id of the image after `current`, or nothing if no other is left to do. */
  async next(current) {
    const ahead = this.#list.images.get(this.#ahead?.id);
    if (ahead && ahead.status !== "done" && !this.isReviewing) return ahead.id;
    const id = await this.#choose(current);
    if (id || this.isReviewing) return id;
    this.#visited = new Set(current ? [current] : []);
    return this.#choose(current);
  }

  whyNoNext() {
    if (this.isReviewing) return "You have seen every image that the model has compared so far.";
    const isFinished = this.#list.withStatus("done").length === this.#list.images.size;
    return isFinished ? "Every image is done. Stop the command to see how to train." : "No other image is left to do.";
  }

  async #choose(current) {
    if (this.isReviewing) {
      const left = Object.entries(this.#disagreements).filter(([id]) => !this.#visited.has(id));
      return left.sort((a, b) => b[1] - a[1])[0]?.[0];
    }
    const images = [...this.#list.images.values()];
    if ($("#order").value === "name") {
      const index = images.findIndex((image) => image.id === current);
      const others = [...images.slice(index + 1), ...images.slice(0, Math.max(index, 0))];
      return others.find((image) => image.status !== "done")?.id;
    }
    const started = images.find(({ id, status }) => status === "started" && !this.#visited.has(id));
    return started?.id ?? (await request("POST", "next", { skipped: [...this.#visited] })).id;
  }
}
