// The rate charts and the timeline of attempts, over one time axis. All spans of one look are a single path, so the
// number of elements does not grow with the job.

const FLOWS = { input: "Input", shuffle: "Shuffle", output: "Output" };
const CHART_HEIGHT = 50;
const LOOKS = {
  sample: "Sample",
  map: "Map",
  reduce: "Reduce",
  retry: "Retry",
  backup: "Backup",
  killed: "Stopped",
  redone: "Output lost",
  lost: "Lost while running",
  failed: "Failed",
};
const TICKS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600];

const spanOf = ([start, end, kind, task, outcome, role, many, redone]) =>
  ({ start, end, kind, task, outcome, role, many, redone });

function lookOf(span) {
  if (span.outcome !== "committed" && span.outcome !== "running") return span.outcome;
  if (span.redone) return "redone";
  return span.role === "first" ? span.kind : span.role;
}

// Places times across `width` pixels. A running job's axis leaves room for what is to come.
function timeAxis(report, width) {
  const ahead = Math.min(report.seconds_left ?? 0, report.seconds);
  const end = Math.max(report.seconds + ahead, 0.001);
  const step = TICKS.find((tick) => (tick / end) * width >= Math.max(46, width / 14)) ?? 86400 * Math.ceil(end / 86400 / 4);
  const ticks = Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
  const [unit, name] = step >= 3600 ? [3600, "h"] : step >= 60 ? [60, "min"] : [1, "s"];
  const x = (time) => +((time / end) * width).toFixed(1);
  const uprights = (name, times, height) =>
    svg("path", { class: name, d: times.map((time) => `M${x(time)} 0v${height}`).join("") });
  const losses = report.hosts.filter((host) => host.lost !== null).map((host) => host.lost);
  return {
    x,
    time: (pixel) => (pixel / width) * end,
    plot: (height, label, ...marks) =>
      svg("svg", { width, height, role: "img", "aria-label": label },
        uprights("grid", ticks, height), marks, uprights("loss", losses, height)),
    labels: () =>
      svg("svg", { width, height: 16, "aria-hidden": true },
        ticks.filter((time) => x(time) < width - 16).map((time) =>
          svg("text", { x: x(time), y: 13, "text-anchor": time ? "middle" : "start" },
            `${+(time / unit).toFixed(2)} ${name}`))),
  };
}

// Tasks report in bursts, so each point is a weighted mean of its neighbours.
function smoothed(values) {
  const reach = Math.round(values.length / 60);
  return values.map((_, middle) => {
    let [total, weights] = [0, 0];
    for (let index = Math.max(0, middle - reach); index <= middle + reach && index < values.length; index++) {
      const weight = reach + 1 - Math.abs(index - middle);
      total += values[index] * weight;
      weights += weight;
    }
    return total / weights;
  });
}

function rateChart(report, flow, axis) {
  const { step } = report.rates;
  const live = report.state === "running";
  // The newest interval is still filling.
  const raw = live ? report.rates[flow].slice(0, -1) : report.rates[flow];
  const values = smoothed(raw.map((rate) => Math.max(rate, 0)));
  const peak = Math.max(0, ...values);
  const drops = raw.flatMap((rate, index) => (rate < 0 ? [[index, -rate]] : []));
  const height = CHART_HEIGHT + (drops.length ? 14 : 0);
  const at = (index) => axis.x(Math.min((index + 0.5) * step, report.seconds));
  const y = (rate) => (CHART_HEIGHT - 0.5 - (rate / (peak || 1)) * (CHART_HEIGHT - 6)).toFixed(1);
  const points = values.map((rate, index) => `L${at(index)} ${y(rate)}`).join("");
  const line = `M0 ${y(values[0] ?? 0)}${points}H${axis.x(report.seconds)}`;
  const drop = ([index, rate]) => `M${at(index) - 2} ${y(0)}h4v${Math.min(14, 3 + (rate / (peak || 1)) * 44)}h-4z`;
  const plot = axis.plot(height, `${FLOWS[flow]} rate, at most ${size(peak)} a second`,
    svg("path", { class: "base", d: `M0 ${y(0)}H9999` }),
    svg("path", { class: `area ${flow}`, d: `${line}V${y(0)}H0z` }),
    svg("path", { class: `line ${flow}`, d: line }),
    svg("path", { class: "failed", d: drops.map(drop).join("") }));
  withTip(plot, (x) => {
    const index = Math.min(Math.floor(axis.time(x) / step), values.length - 1);
    const lost = sum(drops.filter(([where]) => Math.abs(at(where) - x) < 6).map(([, rate]) => rate * step));
    return [
      el("b", `${FLOWS[flow]} at ${duration(Math.max(index, 0) * step)}`),
      el("", `${size(values[index] ?? 0)}/s`),
      lost > 0 && el("", `${size(lost)} lost, to be done again`),
    ];
  });
  return [el(".label", el("b", FLOWS[flow]), el("span", "peak ", el("span.num", `${size(peak)}/s`))), plot];
}

function describeSpan(span, lane) {
  const what = span.many > 1 ? count(span.many, `${span.kind} attempt`) : `${span.kind} ${span.task}`;
  return [
    el("b", what, span.role !== "first" && ` (${span.role})`),
    el("", `${span.outcome}, ${duration(span.end - span.start)}`),
    span.redone > 0 && el("", span.many > 1 ? `output of ${number(span.redone)} lost later` : "output lost later"),
    el(".faint", `${lane.host}, slot ${lane.slot}`),
  ];
}

function timeline(report, axis, tally) {
  const lanes = report.timeline;
  const hosts = new Map();
  for (const lane of lanes) hosts.set(lane.host, (hosts.get(lane.host) ?? 0) + 1);
  const pitch = Math.min(lanes.length > 6 ? 16 : 22, 320 / lanes.length);
  const paths = new Map();
  lanes.forEach((lane, row) => {
    for (const span of lane.spans.map(spanOf)) {
      const look = lookOf(span);
      const name = span.outcome === "running" ? `${look} running` : look;
      const [left, length] = [axis.x(span.start), axis.x(span.end - span.start)];
      // A gap parts neighbours that are wide enough; trouble stays visible however brief.
      const least = look === span.kind ? 0.6 : 3;
      const width = length > 4 && span.many === 1 ? length - 1 : Math.max(length, least);
      const height = Math.max(pitch > 5 ? pitch - 2 : pitch, least);
      const box = `M${left} ${(row * pitch).toFixed(2)}h${width.toFixed(1)}v${height.toFixed(2)}H${left}z`;
      paths.set(name, (paths.get(name) ?? "") + box);
      const rest = span.role === "first" ? span.kind : span.role;
      tally[rest] = (tally[rest] ?? 0) + span.many;
      if (look !== rest) tally[look] = (tally[look] ?? 0) + (span.redone || span.many);
    }
  });
  const order = Object.keys(LOOKS).flatMap((look) => [look, `${look} running`]).filter((name) => paths.has(name));
  const plot = axis.plot(lanes.length * pitch, `Attempts on ${count(lanes.length, "slot")}`,
    order.map((name) => svg("path", { class: name, d: paths.get(name) })));
  withTip(plot, (x, y) => {
    const lane = lanes[Math.max(0, Math.min(Math.floor(y / pitch), lanes.length - 1))];
    const near = (slack) => lane.spans.findLast(([from, to]) => axis.x(from) - slack <= x && x <= axis.x(to) + slack);
    const span = near(0) ?? near(3);
    return span ? describeSpan(spanOf(span), lane) : el("", `${lane.host}, slot ${lane.slot}: idle`);
  });
  const dead = new Set(report.hosts.filter((host) => host.lost !== null).map((host) => host.name));
  const named = [...hosts.values()].every((slots) => slots * pitch >= 12);
  const names = named
    ? [...hosts].map(([host, slots]) =>
        styled(titled(el(dead.has(host) ? ".host.bad" : ".host", host), host), { height: `${slots * pitch}px` }))
    : [el("b", count(hosts.size, "host")), el("span", count(lanes.length, "slot"))];
  return [el(".label.slots", names), plot];
}

function hatching() {
  const pattern = { id: "hatch", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("svg", { class: "defs", "aria-hidden": true },
    svg("pattern", pattern,
      svg("rect", { class: "hatch-ground", width: 5, height: 5 }),
      svg("rect", { class: "failed", width: 1.6, height: 5 })));
}

function drawHistory(report, section) {
  const style = getComputedStyle(section);
  const margins = 2 * parseFloat(style.paddingLeft) + parseFloat(style.getPropertyValue("--gutter"));
  const axis = timeAxis(report, Math.max(50, Math.floor(section.clientWidth - margins)));
  const tally = {};
  const slots = report.timeline.length > 0 && timeline(report, axis, tally);
  const key = (look) =>
    el("li", svg("svg", { width: 11, height: 11 }, svg("rect", { class: look, width: 11, height: 11, rx: 2 })),
      `${LOOKS[look]} `, el("span.faint", number(tally[look])));
  return [
    heading("Data rates and attempts", "one row for each slot"),
    hatching(),
    el(".charts", Object.keys(FLOWS).map((flow) => rateChart(report, flow, axis)), slots, el(""), axis.labels()),
    el("ul.legend", Object.keys(LOOKS).filter((look) => tally[look]).map(key),
      report.hosts.some((host) => host.lost !== null) && el("li", el("i.dashes"), "Host lost")),
  ];
}
