// Builds elements. Names only ever enter the page as text nodes.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Sets an element's text, and hides the element if there is none. */
export function say(selector, text) {
  const target = $(selector);
  target.hidden = !text;
  if (target.textContent !== text) target.textContent = text;
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) =>
  `${number(value)} ${noun}${value === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;

let toastTimer;

/** Shows a message over the image for a few seconds. */
export function toast(text) {
  say("#toast", text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => say("#toast", ""), 5000);
}
