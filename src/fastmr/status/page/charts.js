// The charts. All shapes of one look are a single path, so the number of elements does not grow with the job.

const LOOKS = {
  sample: "Sample", map: "Map", reduce: "Reduce", retry: "Retry", backup: "Backup", killed: "Stopped",
  redone: "Output lost", lost: "Lost while running", failed: "Failed",
};
const TICKS = [0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], Home: [0, -1e9], End: [0, 1e9] };
const path = (name, d) => svg("path", { class: name, d });
const box = ({ x, y, width, height }) => `M${x} ${y}h${width}v${height}H${x}z`;
const within = (index, list) => Math.max(0, Math.min(index, list.length - 1));
const cursors = {};
const hideTip = () => byId("tip").replaceChildren();

// `rows` of spots, each {x, y, width, height, tell()}, can be pointed at, tapped, or walked with the arrow keys.
function chart(id, label, width, height, rows, ...marks) {
  const show = (row, column) => {
    const spots = rows[(row = within(row, rows))];
    const spot = spots[(column = within(column, spots))];
    if (!spot) return;
    cursors[id] = [row, column];
    const [tip, frame] = [byId("tip"), byId(id).getBoundingClientRect()];
    byId(id).lastChild.setAttribute("d", box(spot));
    tip.replaceChildren(...present(spot.tell()).map((line) => el("", line)));
    const left = Math.max(8, Math.min(frame.left + spot.x, document.body.clientWidth - tip.offsetWidth - 8));
    tip.style.translate = `${left}px ${scrollY + frame.top + spot.y - tip.offsetHeight - 6}px`;
  };
  const point = (event) => {
    const frame = byId(id).getBoundingClientRect();
    const [x, row] = [event.clientX - frame.left, within(Math.floor(((event.clientY - frame.top) / height) * rows.length), rows)];
    const gaps = rows[row].map((spot) => Math.max(spot.x - x, x - spot.x - spot.width, 0));
    show(row, gaps.lastIndexOf(Math.min(...gaps)));
  };
  const [row, column] = (cursors[id] ??= [0, 0]);
  return svg("svg", {
    id, width, height, tabindex: 0, role: "application", "aria-label": `${label}. The arrow keys give details.`,
    onpointermove: point, onclick: point, onblur: hideTip,
    onpointerleave: (event) => event.pointerType === "touch" || hideTip(),
    onfocus: () => show(...cursors[id]),
    onkeydown: (event) => {
      const step = STEPS[event.key];
      if (event.key === "Escape") hideTip();
      if (step) show(...cursors[id].map((place, axis) => place + step[axis]));
      return !step;
    },
  }, marks, path("cursor", rows[row]?.[column] ? box(rows[row][column]) : ""));
}

function rateChart({ rates, state }, flow, x, plot) {
  // The newest interval is still filling. Tasks report in bursts, so each point is a mean of its neighbours.
  const raw = state.look === "running" ? rates[flow].slice(0, -1) : rates[flow];
  const reach = Math.round(raw.length / 60);
  const values = raw.map((_, index) => raw.slice(Math.max(0, index - reach), index + reach + 1))
    .map((near) => near.reduce((total, rate) => total + Math.max(rate, 0), 0) / near.length);
  const peak = Math.max(0, ...values);
  const spots = raw.map((rate, index) => ({
    x: x(index * rates.step), y: 0, width: x(rates.step), height: 50,
    tell: () => [`${flow} at ${duration(index * rates.step)}`, `${size(values[index])}/s`,
      rate < 0 && `${size(-rate * rates.step)} lost, to be done again`],
  }));
  const line = values.map((rate, index) => `L${x((index + 0.5) * rates.step)} ${(44 - (rate / (peak || 1)) * 40).toFixed(1)}`);
  const drops = spots.filter((_, index) => raw[index] < 0).map((spot) => box({ ...spot, y: 44, width: 4, height: 6 }));
  return [
    el(".label", el("b", flow), `peak ${size(peak)}/s`),
    plot(`${flow}-chart`, `The ${flow} rate`, 50, [spots], path(`area ${flow}`, `M0 44${line.join("")}V44`), path("failed", drops.join(""))),
  ];
}

function timeline({ timeline: lanes }, x, plot, tally) {
  const pitch = Math.min(lanes.length > 6 ? 16 : 26, 320 / lanes.length);
  const paths = {};
  const rows = lanes.map((lane, row) => lane.spans.map(([start, end, kind, task, outcome, role, many, redone]) => {
    const plain = role === "first" ? kind : role;
    const look = outcome in LOOKS ? outcome : redone ? "redone" : plain;
    // A gap parts neighbours that are wide enough; trouble stays visible however brief.
    const [length, least] = [x(end - start), look === kind ? 0.6 : 3];
    const spot = {
      x: x(start), y: row * pitch, width: length > 4 && many === 1 ? length - 1 : Math.max(length, least),
      height: Math.max(pitch > 5 ? pitch - 2 : pitch, least),
      tell: () => [
        (many > 1 ? `${number(many)} ${kind} attempts` : `${kind} ${task}`) + (role === "first" ? "" : ` (${role})`),
        `${outcome}, ${duration(end - start)}`,
        redone && `${many > 1 ? `The output of ${number(redone)}` : "Its output"} was lost, and had to be made again.`,
        `${lane.host}, slot ${lane.slot}`,
      ],
    };
    const name = outcome === "running" ? `${look} running` : look;
    paths[name] = (paths[name] ?? "") + box(spot);
    tally[plain] = (tally[plain] ?? 0) + many;
    if (look !== plain) tally[look] = (tally[look] ?? 0) + (redone || many);
    return spot;
  }));
  const names = lanes.map(({ host }, row) => el("", host !== lanes[row - 1]?.host && host));
  const order = Object.keys(LOOKS).flatMap((look) => [look, `${look} running`]).filter((name) => paths[name]);
  return [
    pitch >= 13 ? el(".label.slots", names) : el(".label", el("b", `${number(lanes.length)} slots`)),
    plot("timeline", "Attempts on each slot", lanes.length * pitch, rows, order.map((name) => path(name, paths[name]))),
  ];
}

function drawHistory(view, opened, width) {
  const end = Math.max(view.seconds, 0.001);
  const x = (time) => +((time / end) * width).toFixed(1);
  const step = TICKS.find((tick) => x(tick) >= Math.max(52, width / 14)) ?? end / 4;
  const ticks = Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
  const uprights = (look, times) => path(look, times.map((time) => `M${x(time)} 0v999`).join(""));
  const plot = (id, label, height, rows, ...marks) => chart(id, label, width, height, rows,
    opened && path("opened", box({ x: x(opened[0]), y: 0, width: x(opened[1] - opened[0]), height })),
    uprights("grid", ticks), marks, uprights("loss", view.losses));
  const tally = {};
  const key = (look, text) => el("li", svg("svg", { width: 11, height: 11 }, path(look, "M0 0h11v11H0z")), text);
  return el("section.card", { id: "history" },
    el("h2", "Data rates, and the attempts on each slot"),
    el(".charts",
      ["input", "shuffle", "output"].map((flow) => rateChart(view, flow, x, plot)),
      view.timeline.length && timeline(view, x, plot, tally), el(""),
      svg("svg", { width, height: 14, "aria-hidden": true }, ticks.filter((time) => x(time) < width - 30).map((time) =>
        svg("text", { x: x(time), y: 11 }, duration(time))))),
    el("ul.legend", Object.keys(LOOKS).map((look) => tally[look] && key(look, `${LOOKS[look]} ${number(tally[look])}`)),
      view.losses.length && key("loss", "Host lost"), opened && key("opened", "The open round")));
}

function drawPartitions([{ values, largest, mean }, total], width) {
  const pitch = width / Math.max(values.length, 12);
  const spots = values.map((bytes, index) => {
    const [first, next] = [index, index + 1].map((place) => Math.ceil((place * total) / values.length));
    const height = (bytes / largest) * 80;
    const name = next - first > 1 ? `Largest of partitions ${first} to ${next - 1}` : `Partition ${first}`;
    return { x: index * pitch, y: 80 - height, width: pitch > 5 ? pitch * 0.85 : pitch, height, tell: () => [name, size(bytes)] };
  });
  return chart("partitions", "Bytes in each partition", width, 80, [spots],
    path("reduce running", spots.map(box).join("")), path("reduce", box(spots[values.indexOf(largest)])),
    path("mean", `M0 ${80 - (mean / largest) * 80}H${width}`));
}
