// Draws the report that came with the page and, on a live page, each newer one.

const LIVE = document.body.dataset.mode === "live";

// Element id -> how to draw it and, if it should keep its scrolling and selection, the part of the report it shows.
const SECTIONS = {
  heading: [drawHeading],
  notices: [drawNotices, (report) => [report.error, report.warnings]],
  totals: [drawTotals],
  phases: [drawPhases],
  history: [drawHistory],
  time: [drawTime, (report) => [report.time, report.advice]],
  balance: [drawBalance, (report) => [report.skew, report.c3]],
  hosts: [drawHosts, (report) => report.hosts],
  running: [drawRunning],
  counters: [drawCounters, (report) => [report.counters, report.state]],
  rounds: [drawRounds],
  skipped: [drawSkipped, (report) => [report.skipped, sum(report.rounds.map((round) => round.skipped))]],
  attempts: [drawAttempts, (report) => [report.attempts.map((attempt) => attempt.id), report.attempts_omitted]],
  footer: [drawFooter, (report) => report.fastmr],
};

let latest = JSON.parse(byId("report").textContent);
const drawnFrom = {};

function redraw(section, draw) {
  const scrollers = () => [...section.querySelectorAll(".scroll, pre")];
  const positions = scrollers().map((part) => [part.scrollLeft, part.scrollTop]);
  section.replaceChildren(...present([draw(latest, section)]));
  section.hidden = !section.hasChildNodes();
  scrollers().forEach((part, index) => positions[index]?.some(Boolean) && part.scrollTo(...positions[index]));
}

function drawPage() {
  for (const [id, [draw, shows]] of Object.entries(SECTIONS)) {
    const source = shows && JSON.stringify([shows(latest), shownOf[id]]);
    if (source && source === drawnFrom[id]) continue;
    drawnFrom[id] = source;
    redraw(byId(id), draw);
  }
  const [kind, phase] = Object.entries(latest.phases).find(([, one]) => one.done < one.total) ?? [];
  const progress = latest.state === "running" && phase ? `${kind} ${percent(phase.fraction)}` : STATES[latest.state];
  document.title = `${progress} · ${latest.name} · fastmr`;
}

const ask = (path) => fetch(path).then((response) => response.json()).catch(() => null);

// The server holds each request for a moment, and answers at once when the job ends. One is always under way.
async function follow() {
  const report = await ask("status.json?wait");
  if (report && report.started !== latest.started) return location.reload();
  if (report) follow();
  else if (latest.state === "running") setTimeout(follow, 2000);
  latest = report ?? { ...latest, unreachable: latest.state === "running" };
  drawPage();
}

if (LIVE) follow();
drawPage();
addEventListener("redraw", drawPage);
addEventListener("resize", drawPage);
addEventListener("scroll", () => (byId("tip").hidden = true));
