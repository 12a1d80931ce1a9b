// The drafts that the server does not have yet. The browser's storage keeps them through a reload.
//
// A draft is a sheet's whole state. Its key names its writer and serial number, so no tab writes
// over another's. The server takes a draft once, so any tab may send any that it finds.

import { request } from "../shared/api.js";

const RETRY_MS = 2000;

export class Outbox {
  #entries = new Map(); // from a key to { draft, isKept, error, isRefused }
  #queue = Promise.resolve();
  #prefix;
  #onAnswer;

  /** `onAnswer(draft, record)` is called after each try. It gets a record if the server answered. */
  constructor(folderId, onAnswer) {
    this.#prefix = `tensorbox/${folderId}/`;
    this.#onAnswer = onAnswer;
    const retry = () => this.flush().finally(() => setTimeout(retry, RETRY_MS));
    setTimeout(retry, RETRY_MS);
    addEventListener("beforeunload", (event) => {
      if (this.#all().some(({ error, isKept }) => error || !isKept)) event.preventDefault();
    });
  }

  /** The first { draft, error } that could not be sent, if there is one. */
  get failure() {
    return this.#all().find(({ error }) => error);
  }

  /** The drafts that conflict with what the server has. They wait for the user's choice. */
  get disputes() {
    return this.#all().filter(({ isRefused }) => isRefused).map(({ draft }) => draft);
  }

  /** Whether an edit of this sheet is still to be sent. */
  isSending({ writer }) {
    return this.#all().some(({ draft, isRefused }) => draft.writer === writer && !isRefused);
  }

  put(draft) {
    const earlier = this.#all().filter((entry) => entry.draft.writer === draft.writer);
    const entry = { draft, isKept: true, error: earlier[0]?.error };
    try {
      localStorage.setItem(this.#keyOf(draft), JSON.stringify(draft));
    } catch {
      entry.isKept = false; // the storage is full, so leaving the page will ask first
    }
    this.#entries.set(this.#keyOf(draft), entry);
    for (const each of earlier) this.drop(each.draft);
    this.flush();
  }

  drop(draft) {
    this.#entries.delete(this.#keyOf(draft));
    localStorage.removeItem(this.#keyOf(draft));
  }

  /** Resolves once every draft has been tried. Requests never overlap. */
  flush() {
    return (this.#queue = this.#queue.then(async () => {
      this.#followStorage();
      for (const entry of this.#entries.values()) if (!entry.isRefused) await this.#send(entry);
    }));
  }

  #all() {
    return [...this.#entries.values()];
  }

  #keyOf({ id, writer, serial }) {
    return this.#prefix + [id, writer, serial].filter(Boolean).join("/");
  }

  /** Takes up the drafts of other tabs and earlier pages, and forgets those that they have ended. */
  #followStorage() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix));
    for (const [key, { isKept }] of this.#entries) if (isKept && !keys.includes(key)) this.#entries.delete(key);
    for (const key of keys.filter((each) => !this.#entries.has(each))) {
      const [id] = key.slice(this.#prefix.length).split("/");
      const draft = JSON.parse(localStorage.getItem(key));
      if (draft) this.#entries.set(key, { draft: { ...draft, id }, isKept: true });
    }
  }

  async #send(entry) {
    const { draft } = entry;
    const answer = await request("PUT", `images/${draft.id}/labels`, draft).catch((error) => ({ error }));
    Object.assign(entry, { error: answer.error, isRefused: answer.conflict });
    if (answer.record && !answer.conflict) this.drop(draft);
    this.#onAnswer(draft, answer.record);
  }
}
