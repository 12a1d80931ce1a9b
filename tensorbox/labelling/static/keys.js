// Binds the keys, and lists them in the page's help from the same table.

import { $, element } from "../shared/dom.js";

/** A key's name in the table: "x", "Shift+x", "Ctrl+z", "?" or "ArrowUp". Cmd counts as Ctrl. */
function nameOf({ key, code, ctrlKey, metaKey, shiftKey }) {
  const isForeignLetter = /^Key[A-Z]$/.test(code) && /^\P{ASCII}$/u.test(key); // as in Cyrillic
  const digit = /^Digit\d$/.test(code) && !/^[-+=?,.]$/.test(key) && code.at(-1);
  const plain = digit || (isForeignLetter ? code.at(-1) : key);
  const shift = shiftKey && /^[a-z]/i.test(plain) ? "Shift+" : "";
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${shift}${plain.length === 1 ? plain.toLowerCase() : plain}`;
}

/**
 * `groups` maps a title to rows of [keys as shown, what they do, { key: action }, options].
 * With `repeats`, a held key acts again and again. With `holds`, the action gets true when the
 * key goes down and false when it comes up.
 */
export function bindKeys(groups) {
  const bindings = new Map();
  for (const [title, rows] of Object.entries(groups)) {
    const terms = rows.flatMap(([keys, text]) => [element("dt", {}, keys), element("dd", {}, text)]);
    $("#keys div").append(element("div", {}, element("h3", {}, title), element("dl", {}, ...terms)));
    for (const [, , actions = {}, options] of rows) {
      for (const [key, action] of Object.entries(actions)) bindings.set(key, { action, ...options });
    }
  }
  const releaseAll = () => bindings.forEach(({ action, holds }) => holds && action(false));

  addEventListener("keydown", (event) => {
    const binding = bindings.get(nameOf(event));
    if (!binding || event.altKey || $("#keys").open || isForControl(event)) return;
    event.preventDefault();
    if (binding.repeats || !event.repeat) binding.action(true);
  });
  addEventListener("keyup", releaseAll);
  addEventListener("blur", releaseAll);

  // A control that was used with the pointer gives the keys back to the editor.
  const giveBack = () => document.activeElement.matches("button, select, [type]") && document.activeElement.blur();
  addEventListener("click", (event) => event.detail && !event.target.matches("select") && giveBack());
  addEventListener("change", (event) => event.target.matches("select") && giveBack());
}

function isForControl({ target, key }) {
  if (target.matches("input:not([type])")) return true;
  if (target.matches("button")) return target.checkVisibility() && /^(Enter| )$/.test(key);
  return target.matches("select, input") && /^( |Arrow.*)$/.test(key);
}
