// Builds elements, and brings the page up to date. Strings only ever become text nodes: nothing here parses HTML.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter(Boolean);
const HANDLERS = ["onclick", "onkeydown", "onfocus", "onblur", "onpointermove", "onpointerleave"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

// el("td.num", {attributes, if any}, "text", otherElement, [more]). Children that are null, false or "" are left out.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag || "div"), { class: classes.join(" "), ...attributes }, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes `old` in place to be like `fresh`, so that focus, selection and scrolling are kept.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) return old.data === fresh.data || (old.data = fresh.data);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (before[index] ? patch(before[index], child) : old.append(child)));
  for (const child of before.slice(after.length)) child.remove();
}

// For the charts, whose figures are too many to be sent as text.
const number = (value) => value.toLocaleString("en-US");
function duration(seconds) {
  const [unit, name] = seconds >= 3600 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${+(seconds / unit).toPrecision(3)} ${name}`;
}
function size(bytes) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(bytes) / 3)));
  return `${+(bytes / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
