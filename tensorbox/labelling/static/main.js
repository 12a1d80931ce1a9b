// The labelling page: follows the server's state, opens images, and keeps the controls current.

import { request, requestFile } from "../shared/api.js";
import { $, say, toast } from "../shared/dom.js";
import { Choices } from "./choices.js";
import { ClassPanel } from "./classes.js";
import { bindCommands } from "./commands.js";
import { showAlert, showSheet, waysToFinish } from "./controls.js";
import { Editor } from "./editor.js";
import { ImageList } from "./list.js";
import { showModel } from "./model.js";
import { Order } from "./order.js";
import { Sheets } from "./sheets.js";
import { rowFrom } from "./state.js";
import { decodePhoto } from "./view.js";

const POLL_MS = 1000;
const LOOK_MS = 500; // what has been on show for less than a double click's time cannot be confirmed
const [SAME_BOX, SAME_DOT] = [0.5, 0.2]; // the IoU from which a suggestion and a label mark one object

class Page {
  editor = new Editor((box) => this.classes.nameOf(box));
  classes = new ClassPanel(this.editor, () => this.poll());
  list = new ImageList((id) => this.open(id));
  #order = new Order(this.list);
  #state = { revision: 0, listing: "", model: null };
  #sheets = null;
  #choices = null;
  #trail = []; // the ids of the images that were asked for; the last is shown, or on its way
  #polling = Promise.resolve();
  #offline = ""; // why the last poll failed
  #turn = 0; // counts the calls of `open`, so that a slow one yields to a later one
  #isMoving = false;
  #looking = null; // the timer that runs while the user cannot have seen what is on show
  #isLed = false; // whether the page goes to the top of the review as the model compares images
  #awaited = null; // the sheet whose suggestions are on their way

  get current() {
    return this.#trail.at(-1);
  }

  /** The model behind the suggestions on show. An image in hand keeps it when a new one comes. */
  get #model() {
    return this.editor.sheet?.model ?? this.#state.model?.id;
  }

  /** Whether it is too early to confirm the open image, because the user cannot have judged it. */
  get #isLocked() {
    const { sheet } = this.editor;
    return this.#isMoving || Boolean(this.#looking) || (sheet === this.#awaited && sheet?.status === "new");
  }

  async start() {
    for (await this.poll(); !this.#sheets; await this.poll()) await pause(POLL_MS);
    bindCommands(this);
    await this.#sheets.outbox.flush();
    const linked = this.#sheets.outbox.disputes[0]?.id ?? location.hash.slice(1);
    const isLinked = this.list.images.has(linked);
    this.open(isLinked ? linked : ((await this.#order.next().catch(() => null)) ?? this.list.rows[0]?.id));
    this.#isLed = !isLinked;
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
    if (id !== this.current) this.#trail.push(id);
    [this.#isMoving, this.#isLed] = [true, false];
    this.#renderControls();
    try {
      [record, levels] = await Promise.all([request("GET", `images/${id}/labels`), this.#order.blob(id).then(decodePhoto)]);
      if (!fits(levels[0], record.size)) levels = await requestFile(`images/${id}`).then(decodePhoto); // it has changed
    } catch (error) {
      [record, problem] = [null, error.message];
    }
    if (turn !== this.#turn) return levels.forEach((level) => level.close());
    this.#isMoving = false;
    history.replaceState(null, "", `#${id}`);
    this.editor.open(null, levels); // so that the sheet is not loaded while it is on show
    this.editor.sheet = record && this.#sheets.open(id, record);
    this.classes.leaveIgnore();
    this.list.setCurrent(id);
    say("#placeholder", problem);
    this.#showAnew();
    await this.#suggest();
    if (turn === this.#turn) this.#order.visit(id).catch(() => {}); // it only works ahead
  }

  goBack() {
    if (this.#trail.length > 1) this.open(this.#trail.splice(-2)[0]);
  }

  async goOn() {
    const id = await this.#order.next(this.current).catch(() => null);
    if (id) await this.open(id);
    else if (!this.#offline) toast(this.#order.whyNoNext());
  }

  /** Confirms the open image by the "usual" or the "other" way, and goes on once the server has it. */
  async finish(way) {
    const [{ sheet }, turn] = [this.editor, this.#turn];
    const choice = waysToFinish(sheet)[way];
    if (!choice || this.#isLocked) return;
    this.#isMoving = true;
    sheet.finish(choice.accepts);
    await this.#sheets.outbox.flush();
    await this.poll();
    const isSaved = sheet.status === "done" && !sheet.rival && !this.#sheets.outbox.isSending(sheet);
    const next = isSaved && (await this.#order.next(sheet.id).catch(() => null));
    if (turn !== this.#turn) return; // the user has gone elsewhere
    if (next) return this.open(next);
    if (isSaved) toast(this.#order.whyNoNext());
    this.#isMoving = false;
    this.#renderControls();
  }

  async reorder() {
    this.#order.restart();
    this.#isLed = true;
    this.render();
    this.#doubt();
    await this.poll();
    if (!this.#order.isReviewing) this.#order.visit(this.current).catch(() => {});
  }

  /** Answers the question about two versions of the open image. */
  settle(choice) {
    const { sheet } = this.editor;
    const dispute = this.#sheets.disputeOf(sheet);
    if (!dispute || this.#looking) return;
    sheet.settle(choice);
    this.#sheets.outbox.drop(dispute);
    this.#showAnew();
  }

  showDispute() {
    this.open(this.#sheets.outbox.disputes[0]?.id);
  }

  /** Gives up a draft that the server will never take. */
  discard() {
    this.#sheets.discard(this.#sheets.outbox.failure.draft);
    this.open(this.current);
  }

  slide() {
    this.#choices.slide(this.#model);
    this.render();
  }

  /** Call it when the sheet, the threshold or the order has changed. */
  render() {
    const { sheet, pointSize } = this.editor;
    const leastMargin = this.#choices.leastMargin(this.#model);
    const sameObject = pointSize ? SAME_DOT : SAME_BOX;
    sheet?.configure({ leastMargin, sameObject, isReviewing: this.#order.isReviewing, dispute: this.#sheets.disputeOf(sheet) });
    this.editor.refresh();
    this.#renderControls();
  }

  async #update() {
    const { revision, listing, model } = this.#state;
    const state = (this.#state = await request("POST", "state", { revision, listing }));
    this.list.update(state);
    this.classes.update(state.classes);
    if (!this.#sheets) this.#begin(state);
    showModel(state, this.list.withStatus("done").length, this.list.withStatus("imported").length);
    const { sheet } = this.editor;
    if (state.model && state.model.id !== model?.id) {
      this.#choices.meet(state.model);
      this.render();
      if (!sheet?.past.length) this.#suggest();
    }
    if (sheet && this.list.images.get(sheet.id)?.revision > sheet.revision) {
      this.#sheets.receive(sheet.id, await request("GET", `images/${sheet.id}/labels`));
    }
    await this.#order.update(state.model);
    const top = this.#isLed && this.#order.newTop();
    if (top && top !== this.current) this.open(top);
    if (top) this.#isLed = !this.#order.isCompared;
  }

  #begin({ folder, model, pointSize }) {
    document.title = `${folder.name} · TensorBox`;
    say("#folder", folder.name);
    this.editor.pointSize = pointSize;
    document.body.classList.toggle("dots", Boolean(pointSize));
    const isForReview = model && this.list.withStatus("imported").length && !this.list.withStatus("new").length;
    this.#choices = new Choices(folder.id, isForReview ? { "#order": "disagreement" } : {});
    this.#sheets = new Sheets(folder.id, {
      onEdit: () => this.#edited(),
      onLoad: (sheet) => sheet === this.editor.sheet && this.#loaded(sheet),
      onAnswer: () => this.#renderControls(),
    });
  }

  #edited() {
    clearTimeout(this.#looking);
    [this.#looking, this.#isLed] = [null, false];
    queueMicrotask(() => this.editor.refresh()); // once the editor has selected the changed box
    this.#renderControls();
    this.#doubt();
  }

  /** Another tab or the server has changed the open image. */
  #loaded(sheet) {
    if (!fits(this.editor.view.photo, sheet.state.size) && !this.#isMoving) this.open(sheet.id);
    this.#showAnew();
    this.#doubt();
  }

  /** Call it when something has appeared that the user did not draw. */
  #showAnew() {
    clearTimeout(this.#looking);
    this.#looking = setTimeout(() => {
      this.#looking = null;
      this.#renderControls();
    }, LOOK_MS);
    this.render();
  }

  async #suggest() {
    const { sheet } = this.editor;
    this.#doubt();
    if (!sheet || !this.#state.model || sheet.model === this.#state.model.id) return;
    const none = { model: null, boxes: [] }; // the model's panel says what has failed
    this.#awaited = sheet;
    this.#renderControls();
    const found = await request("GET", `images/${sheet.id}/suggestions`).catch(() => none);
    if (!this.#choices.knows(found.model)) await this.poll(); // a model newer than the last poll
    if (this.#awaited === sheet) this.#awaited = null;
    sheet.suggest(found);
    this.render();
    if (sheet === this.editor.sheet && sheet.suggested.length) this.#showAnew();
  }

  async #doubt() {
    const { sheet } = this.editor;
    if (!sheet) return;
    const { state } = sheet;
    const ask = () => request("POST", `images/${sheet.id}/doubts`, { boxes: state.boxes.map(rowFrom) }).catch(() => []);
    const doubts = this.#order.isReviewing && state.status !== "new" ? await ask() : [];
    if (state !== sheet.state || !(doubts.length + sheet.doubts.length)) return;
    const before = sheet.suggested.length;
    sheet.doubt(doubts);
    if (sheet.suggested.length > before) this.#showAnew();
    else this.render();
  }

  #renderControls() {
    const { sheet } = this.editor;
    const { outbox } = this.#sheets ?? {};
    if (sheet && sheet.dispute !== this.#sheets.disputeOf(sheet)) return this.#showAnew();
    const image = this.list.images.get(this.list.current);
    say("#name", image?.name ?? (this.list.current ? "This image has left the folder" : ""));
    showSheet(sheet, { isWaiting: sheet === this.#awaited, isLocked: this.#isLocked });
    showAlert(sheet, outbox, this.list.images, this.#offline);
    $("#back").disabled = this.#trail.length < 2;
  }
}

const fits = (photo, size) => `${[photo.width, photo.height]}` === `${size}`;
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

new Page().start();
