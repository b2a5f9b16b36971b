// Lays out the view that came with the page and, on a live page, each newer one.

const SILENT_MS = 5000;
let view = JSON.parse(byId("view").textContent);
let silent = false;
// What the reader has asked for: a round (or null to follow the latest), longer lists, and open entries by their id.
let chosen = null;
const shownOf = {};
const openEntries = {};

const ask = (address) => fetch(address).then((response) => response.json()).catch(() => null);
const button = (id, attributes, action, ...content) =>
  el("button", { id, ...attributes, onclick: async () => (await action(), draw()) }, content);

function drawCell(cell) {
  if (typeof cell === "string") return cell;
  if (cell.opens) {
    const open = async () => {
      const round = view.rounds[cell.opens] ?? (await ask(`rounds/${cell.opens}.json`));
      chosen = round && cell.opens !== view.latest ? [cell.opens, round] : null;
    };
    return button(`round-${cell.opens}`, { "aria-pressed": cell.opens === (chosen?.[0] ?? view.latest) }, open, cell.text);
  }
  if (cell.bar === undefined) return el(`span.${cell.look}`, cell.text);
  return el(`.meter.${cell.look}`, el("progress", { value: cell.bar, "aria-hidden": true }), el("span", cell.text));
}

function drawEntry({ id, title, texts, look, attempt }) {
  const held = openEntries[id];
  // A running attempt's abridged text changes as it prints, and then the whole is asked for again.
  const version = attempt && JSON.stringify(texts);
  if (held && version && held.version !== version) {
    held.version = version;
    ask(`attempts/${attempt}.json`).then((whole) => ((held.whole = whole ?? held.whole), draw()));
  }
  const toggle = () => (openEntries[id] = held ? null : {});
  const gist = (texts.error ?? Object.values(texts).at(-1) ?? "").trimEnd().slice(-200).split("\n").at(-1);
  return el(`.entry.${look}`,
    button(id, { "aria-expanded": Boolean(held) }, toggle, el("span", title), el("span.code", gist)),
    held && Object.entries(texts).map(([name, text]) =>
      [el("h3", name), el("pre", { tabindex: 0 }, (attempt && held.whole?.[name]) || text)]));
}

function drawSection({ id, title, columns = "", rows = [], notes = [], entries = [], first = 12, marked }, picture) {
  const most = shownOf[id] ?? first;
  const some = (items) => items.filter((_, index) => index < most || index === marked);
  const hidden = rows.length + entries.length - some([...rows, ...entries]).length;
  const titles = columns.split("|");
  const line = (tag, cells) => el("tr", cells.map((cell, index) => el(titles[index][0] === ">" ? `${tag}.num` : tag, drawCell(cell))));
  const more = () => {
    shownOf[id] = most + 100;
    if (hidden <= 100) byId(id).focus({ preventScroll: true });
  };
  return el(rows.length + entries.length + notes.length ? "section.card" : "section.unused", { id, tabindex: -1 },
    el("h2", title), picture,
    rows.length && el(".scroll", el("table",
      /\w/.test(columns) && el("thead", line("th", titles.map((text) => text.replace(">", "")))),
      el("tbody", some(rows).map((row) => line("td", row))))),
    some(entries).map(drawEntry),
    hidden && button(`more-${id}`, { class: "more" }, more, `Show more (${number(hidden)} hidden)`),
    notes.map((note) => el("p", note)));
}

function draw() {
  const round = chosen?.[1] ?? view.rounds[view.latest];
  const sections = Object.fromEntries([...view.sections, ...round.sections].map((section) => [section.id, section]));
  const part = (id, picture) => drawSection(sections[id] ?? { id }, picture);
  const state = silent ? { text: "No answer from the job", look: "interrupted" } : view.state;
  const began = new Date(view.started * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const warnings = (texts) => texts.map((text) => el(".notice.retry", text));
  // The charts are drawn to the widths that the style sheet gives.
  const [margins, gutter] = innerWidth <= 620 ? [50, 70] : [90, 124];
  const width = byId("page").clientWidth - margins;
  const focused = document.activeElement.id;
  patch(byId("page"), el(silent ? "main.silent" : "main", { id: "page" },
    el("header", el("h1", el("span", "fastmr / "), view.name), el(`span.pill.${state.look}`, state.text),
      el("p", [...view.facts, `started ${began}`].join(" · "))),
    el(".notices", { id: "notices" },
      silent ? warnings(["The job has stopped answering. What follows is the last that it said."]) : view.outcome && el("p", view.outcome),
      view.error && el(".notice.failed", el("h2", view.state.text), el("pre", { tabindex: 0 }, view.error)),
      warnings(view.warnings)),
    part("rounds"),
    el(".notices", { id: "round" }, round.lines.slice(view.outcome ? 0 : 1).map((line) => el("p", line)), warnings(round.warnings)),
    part("totals"), part("phases"), drawHistory(view, round.window, width - gutter),
    el(".pair", part("time"), part("balance", round.partitions && drawPartitions(round.partitions, innerWidth > 960 ? width / 2 - 27 : width))),
    el(".pair", part("hosts"), part("running")),
    ["counters", "skipped", "attempts"].map((id) => part(id))));
  if (focused !== document.activeElement.id) byId(focused)?.focus({ preventScroll: true });
  document.title = `${silent ? state.text : view.progress} · ${view.name} · fastmr`;
}

function follow() {
  const events = new EventSource("events");
  const fallSilent = () => ((silent = true), draw());
  let timer = setTimeout(fallSilent, SILENT_MS);
  events.onerror = fallSilent;
  events.onmessage = ({ data }) => {
    const next = JSON.parse(data);
    if (next.started !== view.started) return location.reload();
    [view, silent] = [next, false];
    clearTimeout(timer);
    if (view.state.look === "running") timer = setTimeout(fallSilent, SILENT_MS);
    else events.close();
    draw();
  };
}

draw();
if (document.body.dataset.mode === "live" && view.state.look === "running") follow();
addEventListener("resize", draw);
