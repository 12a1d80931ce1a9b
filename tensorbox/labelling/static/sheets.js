// The sheets that this tab has opened, kept in step with the server.

import { Outbox } from "./outbox.js";
import { Sheet } from "./sheet.js";

const KEPT = 50; // each holds an undo history

export class Sheets {
  #sheets = new Map(); // by id, the one that was opened last at the end
  #listeners;

  /** `onEdit` follows the user's edit of a sheet, `onLoad` another's, and `onAnswer` any request. */
  constructor(folderId, listeners) {
    this.#listeners = listeners;
    this.outbox = new Outbox(folderId, (draft, record) => {
      if (record) this.receive(draft.id, record, draft.writer);
      listeners.onAnswer();
    });
  }

  open(id, record) {
    this.receive(id, record);
    let sheet = this.#sheets.get(id);
    if (!sheet?.revision && !sheet?.serial) sheet = new Sheet(id, record, () => this.#edited(sheet));
    this.#sheets.delete(id);
    this.#sheets.set(id, sheet);
    for (const old of [...this.#sheets.values()].slice(0, -KEPT)) {
      if (!this.outbox.isSending(old)) this.#sheets.delete(old.id);
    }
    return sheet;
  }

  /** Takes a record, which may answer a draft of `writer`. It never replaces unsent edits. */
  receive(id, record, writer) {
    const sheet = this.#sheets.get(id);
    if (!sheet) return;
    if (record.writer === sheet.writer) return sheet.acknowledge(record);
    const isNews = record.revision > sheet.revision || writer === sheet.writer;
    if (!isNews || this.outbox.isSending(sheet)) return;
    sheet.load(record);
    this.#listeners.onLoad(sheet);
  }

  discard(draft) {
    this.outbox.drop(draft);
    this.#sheets.delete(draft.id);
  }

  disputeOf(sheet) {
    return this.outbox.disputes.find(({ id }) => id === sheet.id);
  }

  #edited(sheet) {
    this.outbox.put(sheet.draft());
    this.#listeners.onEdit(sheet);
  }
}
