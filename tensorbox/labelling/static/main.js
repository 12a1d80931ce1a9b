// The labelling page: follows the server's state, opens images, and keeps the controls current.

import { request } from "../shared/api.js";
import { ClassPanel } from "./classes.js";
import { bindCommands } from "./commands.js";
import { showSaving, showSheet, waysToFinish } from "./controls.js";
import { $, say, toast } from "../shared/dom.js";
import { Editor } from "./editor.js";
import { ImageList } from "./list.js";
import { showModel } from "./model.js";
import { Order } from "./order.js";
import { Saver } from "./saver.js";
import { Sheet } from "./sheet.js";
import { decodePhoto } from "./view.js";

const POLL_MS = 1000;
const KEPT_SHEETS = 50; // each holds an undo history

class Page {
  editor = new Editor((box) => this.classes.nameOf(box));
  classes = new ClassPanel(this.editor, () => this.poll());
  list = new ImageList((id) => this.open(id));
  #order = new Order(this.list);
  #state = { revision: 0, listing: "", model: null };
  #sheets = new Map();
  #saver = null;
  #thresholds = new Map(); // where the slider stands for each model
  #trail = []; // the ids of the images that were opened; the last is the current one
  #polling = Promise.resolve();
  #offline = ""; // why the last poll failed
  #turn = 0; // counts the calls of `open`, so that a slow one yields to a later one
  #isMoving = false;
  #awaited = null; // the sheet whose suggestions are on their way

  get #current() {
    return this.#trail.at(-1);
  }

  /** The model behind the suggestions on show. An image in hand keeps it when a new one comes. */
  get #model() {
    return this.editor.sheet?.model ?? this.#state.model?.id;
  }

  async start() {
    for (await this.poll(); !this.#saver; await this.poll()) await pause(POLL_MS);
    bindCommands(this);
    for (const [id, record] of this.#saver.leftovers()) this.#saver.save(this.#sheetOf(id, record));
    const linked = location.hash.slice(1);
    const first = this.list.images.has(linked) ? linked : await this.#order.next();
    this.open(first ?? this.list.rows[0]?.id);
    for (;;) await pause(POLL_MS).then(() => this.poll());
  }

  /** Fetches what has changed on the server. Polls never overlap. */
  poll() {
    this.#polling = this.#polling
      .then(() => this.#update())
      .then(() => "", (error) => error.message)
      .then((offline) => {
        this.#offline = offline;
        this.#renderControls();
      });
    return this.#polling;
  }

  /** Makes a request for a button, and shows its effect or its error. */
  async ask(...words) {
    await request(...words).catch((error) => toast(error.message));
    await this.poll();
  }

  async open(id) {
    if (!id) return;
    const turn = ++this.#turn;
    let [record, levels, problem] = [null, [], ""];
    this.#isMoving = true;
    try {
      const photo = this.#order.blob(id).then(decodePhoto);
      [record, levels] = await Promise.all([request("GET", `images/${id}/labels`), photo]);
    } catch (error) {
      problem = error.message;
    }
    if (turn !== this.#turn) return levels.forEach((level) => level.close());
    this.#isMoving = false;
    if (id !== this.#current) this.#trail.push(id);
    history.replaceState(null, "", `#${id}`);
    this.editor.open(record && this.#sheetOf(id, record), levels);
    this.classes.leaveIgnore();
    this.list.setCurrent(id);
    say("#placeholder", problem);
    this.render();
    await this.#suggest();
    if (turn === this.#turn) this.#order.visit(id).catch(() => {}); // it only works ahead
  }

  goBack() {
    if (this.#trail.length > 1) this.open(this.#trail.splice(-2)[0]);
  }

  async goOn() {
    const id = await this.#order.next(this.#current).catch(() => null);
    if (id) await this.open(id);
    else if (!this.#offline) toast(this.#order.whyNoNext());
  }

  /** Confirms the open image by the "usual" or the "other" way, and goes on once the server has it. */
  async finish(way) {
    const { sheet } = this.editor;
    const choice = waysToFinish(sheet)[way];
    if (!choice || this.#isMoving) return;
    this.#isMoving = true;
    if (choice.accepts) sheet.accept(sheet.suggested);
    else sheet.reject(sheet.suggested);
    sheet.setDone(true);
    if (await this.#saver.flush(sheet)) {
      await this.poll();
      if (sheet === this.editor.sheet) await this.goOn();
    }
    this.#isMoving = false;
    this.#renderControls();
  }

  async reorder() {
    this.#order.restart();
    this.render();
    await this.poll();
    if (!this.#order.isReviewing) this.#order.visit(this.#current).catch(() => {});
  }

  /** Ends a failed save: by overwriting another tab's version, or by giving up this tab's edits. */
  async settle(keepMine) {
    const [sheet] = this.#saver.failures.keys();
    const stored = await request("GET", `images/${sheet.id}/labels`).catch(() => null);
    if (keepMine && stored) {
      sheet.revision = stored.revision;
      this.#saver.save(sheet);
    } else if (!keepMine) {
      this.#saver.discard(sheet);
      this.#sheets.delete(sheet.id);
      if (sheet === this.editor.sheet) await this.open(sheet.id);
    }
    this.render();
  }

  slide() {
    this.#thresholds.set(this.#model, Number($("#threshold").value));
    this.render();
  }

  /** Call it when the sheet, the threshold or the order has changed. */
  render() {
    const threshold = this.#thresholds.get(this.#model) ?? 1;
    $("#threshold").value = threshold;
    say("#slider output", threshold.toFixed(2));
    this.editor.sheet?.configure({ threshold, isReviewing: this.#order.isReviewing });
    this.editor.refresh();
    this.#renderControls();
  }

  async #update() {
    const { revision, listing, model } = this.#state;
    const state = (this.#state = await request("POST", "state", { revision, listing }));
    this.#saver ??= new Saver(state.folder.id, () => this.#renderControls());
    document.title = `${state.folder.name} · TensorBox`;
    say("#folder", state.folder.name);
    this.list.update(state);
    this.classes.update(state.classes);
    showModel(state, this.list.withStatus("done").length, this.list.withStatus("imported").length);
    const { sheet } = this.editor;
    if (state.model && state.model.id !== model?.id) {
      $("#threshold").min = Math.min(0.05, Math.ceil(50 * state.model.threshold) / 100);
      this.#thresholds.set(state.model.id, state.model.threshold);
      this.render();
      if (!sheet?.past.length) this.#suggest();
    }
    if (sheet && this.list.images.get(sheet.id)?.revision > sheet.revision) {
      this.#sheetOf(sheet.id, await request("GET", `images/${sheet.id}/labels`));
      this.render();
    }
    await this.#order.update(state.model);
  }

  /** An image's sheet. A newer record from the server replaces it, unless it has unsaved edits. */
  #sheetOf(id, record) {
    const sheet = this.#sheets.get(id) ?? new Sheet(id, record, () => this.#edited(sheet));
    if (record.revision > sheet.revision && this.#saver.isSaved(sheet)) sheet.load(record);
    this.#sheets.delete(id);
    this.#sheets.set(id, sheet);
    for (const old of [...this.#sheets.values()].slice(0, -KEPT_SHEETS)) {
      if (this.#saver.isSaved(old)) this.#sheets.delete(old.id);
    }
    return sheet;
  }

  #edited(sheet) {
    this.#saver.save(sheet);
    queueMicrotask(() => this.editor.refresh()); // once the editor has selected the changed box
    this.#renderControls();
  }

  async #suggest() {
    const { sheet } = this.editor;
    if (!sheet || !this.#state.model || sheet.model === this.#state.model.id) return;
    const none = { model: null, boxes: [] }; // the model's panel says what has failed
    this.#awaited = sheet;
    this.#renderControls();
    const found = await request("GET", `images/${sheet.id}/suggestions`).catch(() => none);
    if (!this.#thresholds.has(found.model)) await this.poll(); // a model newer than the last poll
    if (this.#awaited === sheet) this.#awaited = null;
    sheet.suggest(found);
    this.render();
  }

  #renderControls() {
    const { sheet } = this.editor;
    const image = this.list.images.get(this.#current);
    say("#name", image?.name ?? (this.#current ? "This image has left the folder" : ""));
    showSheet(sheet, image?.status, sheet === this.#awaited);
    showSaving(sheet, this.#saver, this.list.images, this.#offline);
    $("#back").disabled = this.#trail.length < 2;
  }
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

new Page().start();
