// Saves each edit at once. Until the server has it, the browser keeps a copy that outlasts a reload.

import { request } from "../shared/api.js";

const RETRY_MS = 2000;

export class Saver {
  failures = new Map(); // from a sheet to the error of its last save
  #unsaved = new Set();
  #sending = new Map(); // from a sheet to the promise of its save
  #prefix;
  #onChange;

  constructor(folderId, onChange) {
    this.#prefix = `tensorbox/${folderId}/`;
    this.#onChange = onChange;
    setInterval(() => {
      for (const [sheet, error] of this.failures) if (error.status !== 409) this.flush(sheet);
    }, RETRY_MS);
    addEventListener("beforeunload", (event) => this.failures.size && event.preventDefault());
  }

  /** The edits that an earlier page could not save, as pairs of an image's id and its record. */
  leftovers() {
    return Object.keys(localStorage)
      .filter((key) => key.startsWith(this.#prefix))
      .map((key) => [key.slice(this.#prefix.length), JSON.parse(localStorage.getItem(key))]);
  }

  isSaved(sheet) {
    return !this.#unsaved.has(sheet) && !this.#sending.has(sheet);
  }

  save(sheet) {
    this.#unsaved.add(sheet);
    this.#keepCopy(sheet);
    this.flush(sheet);
  }

  /** Resolves to whether the server has all of the sheet's edits. */
  flush(sheet) {
    if (!this.#sending.has(sheet)) {
      const sending = this.#send(sheet).finally(() => {
        this.#sending.delete(sheet);
        this.#onChange();
      });
      this.#sending.set(sheet, sending);
    }
    return this.#sending.get(sheet);
  }

  discard(sheet) {
    this.#unsaved.delete(sheet);
    this.failures.delete(sheet);
    localStorage.removeItem(this.#prefix + sheet.id);
  }

  async #send(sheet) {
    while (this.#unsaved.delete(sheet)) {
      try {
        const saved = await request("PUT", `images/${sheet.id}/labels`, sheet.record());
        sheet.revision = saved.revision;
      } catch (error) {
        this.#unsaved.add(sheet);
        this.failures.set(sheet, error);
        return false;
      }
      if (this.#unsaved.has(sheet)) this.#keepCopy(sheet);
      else this.discard(sheet);
    }
    return true;
  }

  #keepCopy(sheet) {
    try {
      localStorage.setItem(this.#prefix + sheet.id, JSON.stringify(sheet.record()));
    } catch {
      // The browser's storage is full. The edit is still in the page, and is still being sent.
    }
  }
}
