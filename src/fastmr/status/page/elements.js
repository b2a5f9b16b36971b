// Builds elements, and words figures. Strings only ever become text nodes: nothing in the page parses HTML.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const sum = (values) => values.reduce((total, value) => total + value, 0);

// el("td.num.bad", "text", otherElement, [more]). Children that are null, false or "" are left out.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

const titled = (element, title) => Object.assign(element, { title });
const heading = (title, aside) => el(".title", el("h2", title), aside && el("span.aside", aside));
const pill = (state, text = state) => el(`span.pill.${state}`, text);

// A bar of [class, fraction] pieces.
const meter = (...pieces) =>
  el(".meter", pieces.map(([name, part]) => part > 0 && styled(el(`i.${name}`), { width: `${part * 100}%` })));

// A column's title starts with ">" if it holds figures.
function table(columns, rows) {
  const cell = (tag, index, content) => el(columns[index].startsWith(">") ? `${tag}.num` : tag, content);
  const head = el("tr", columns.map((title, index) => cell("th", index, title.replace(">", ""))));
  const line = (row) => (Array.isArray(row) ? el("tr", row.map((content, index) => cell("td", index, content))) : row);
  return el(".scroll", el("table", el("thead", head), el("tbody", rows.map(line))));
}

// The first items of a long list, and a button that asks for more of the list called `name`.
const shownOf = {};
function shorten(name, items, first) {
  const shown = shownOf[name] ?? first;
  if (items.length <= shown) return [items, null];
  const button = el("button.more", `Show more (${number(items.length - shown)} hidden)`);
  button.onclick = () => {
    shownOf[name] = shown + Math.max(first, 100);
    button.dispatchEvent(new Event("redraw", { bubbles: true }));
  };
  return [items.slice(0, shown), button];
}

function showTip(event, ...content) {
  const tip = byId("tip");
  tip.replaceChildren(...present(content));
  tip.hidden = false;
  const left = Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 8);
  styled(tip, { left: `${Math.max(8, left)}px`, top: `${Math.max(8, event.clientY - tip.offsetHeight - 12)}px` });
}

// `describe(x, y)` gives the tip for a point in the element.
function withTip(element, describe) {
  element.onpointermove = element.onpointerdown = (event) => {
    const box = element.getBoundingClientRect();
    showTip(event, describe(event.clientX - box.left, event.clientY - box.top, box.width));
  };
  element.onpointerleave = () => (byId("tip").hidden = true);
  return element;
}

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
const percent = (fraction) => (fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(fraction * 100)}%`);

function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  while (Math.abs(bytes) >= 999.5 && units.length > 1) {
    bytes /= 1000;
    units.shift();
  }
  return `${bytes.toFixed(units[0] !== "B" && Math.abs(bytes) < 99.95 ? 1 : 0)} ${units[0]}`;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  const padded = (value) => String(value % 60).padStart(2, "0");
  if (minutes < 60) return `${minutes} min ${padded(Math.round(seconds))} s`;
  return `${Math.floor(minutes / 60)} h ${padded(minutes)} min`;
}
