// The top of the page: what the job is doing, and why it is slow.

const STATES = {
  running: "Running",
  succeeded: "Finished",
  failed: "Failed",
  interrupted: "Interrupted",
  unreachable: "No answer from the job",
};
const ACTIVITIES = {
  user: "User code",
  sort: "Sort",
  spill: "Spill",
  shuffle: "Shuffle",
  merge: "Merge",
  output: "Output",
  other: "Task overhead",
  wasted: "Wasted work",
};

function drawHeading(report) {
  const alive = report.hosts.filter((host) => host.lost === null);
  const lost = report.hosts.length - alive.length;
  const state = report.unreachable ? "unreachable" : report.state;
  const began = new Date(report.started * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const facts = [
    report.rounds.length > 1 && `Round ${report.rounds.at(-1).number}`,
    `${count(sum(alive.map((host) => host.slots)), "slot")} on ${count(alive.length, "host")}`,
    lost > 0 && el("span.bad", `${count(lost, "host")} lost`),
    Object.entries(report.sending ?? {}).map(([host, [sent, all]]) => `Environment to ${host}: ${size(sent)} of ${size(all)}`),
    `Started ${began}`,
  ];
  return [
    el(".name", el("span.brand", "fastmr"), el("h1", report.name), pill(state, STATES[state])),
    el("ul.facts", present(facts).map((fact) => el("li", fact))),
  ];
}

function drawNotices(report) {
  return [
    report.error && el(".notice.error", el("h2", "Why it failed"), el("pre", report.error)),
    report.warnings.map((warning) => el(".notice.warning", warning)),
  ];
}

function drawTotals(report) {
  const round = report.rounds.at(-1);
  const tile = (label, value, note) => el(".tile", el("span", label), el("b", value), el("span.faint", note));
  const records = (counter) => count(report.counters[counter] ?? 0, "record");
  const left = report.seconds_left === null ? "…" : duration(Math.max(report.seconds_left, 1));
  const pace = `${size(round.input_bytes / (round.seconds || 1))}/s`;
  const phases = Object.values(report.phases);
  const tasks = (field) => number(sum(phases.map((phase) => phase[field])));
  const scope = round.number > 1 ? `, round ${round.number}` : "";
  return [
    tile("Elapsed", duration(report.seconds), `${tasks("done")} of ${tasks("total")} tasks done`),
    report.state === "running" ? tile(`Time left${scope}`, left, "estimated")
      : tile(`Throughput${scope}`, pace, "of input, start to end"),
    tile(`Input${scope}`, size(round.input_bytes), records("map.input_records")),
    tile(`Shuffle${scope}`, size(round.shuffle_bytes), records("shuffle.records")),
    tile(`Output${scope}`, size(round.output_bytes), records("output.records")),
  ];
}

function drawPhases(report) {
  return Object.entries(report.phases).map(([kind, phase]) => {
    const done = phase.total ? phase.done / phase.total : 1;
    const figure = (field, name = "") =>
      el(phase[field] ? `span${name}` : "span.faint", el("b", number(phase[field])), ` ${field}`);
    const timing = phase.end !== null ? `took ${duration(phase.end - phase.start)}`
      : report.state === "running" && phase.seconds_left ? `${duration(Math.max(phase.seconds_left, 1))} left` : "";
    return el(`.phase.${kind}`,
      el("h2", LOOKS[kind]),
      meter([kind, done], [`${kind}.running`, phase.fraction - done]),
      el("b.share", `${Math.floor(phase.fraction * 100)}%`),
      el(".states", figure("waiting"), figure("running"), figure("done"), figure("failed", ".bad")),
      el("span.timing.faint", timing));
  });
}

function drawTime(report) {
  const total = sum(Object.values(report.time));
  const longest = Math.max(...Object.values(report.time));
  const row = ([activity, seconds]) => [
    el("span", ACTIVITIES[activity] ?? activity),
    meter([activity === "wasted" ? "failed" : seconds === longest ? "map" : "plain", seconds / total]),
    el("span.num.faint", duration(seconds)),
    el("b.num", percent(seconds / total)),
  ];
  return [
    heading("Where the time went", total > 0 && `${duration(total)} on all slots together`),
    total > 0 ? el(".shares", Object.entries(report.time).map(row)) : el("p.faint", "No task has finished yet."),
    report.advice.map((advice) => el("p.advice", el("code", advice.option), advice.text)),
  ];
}

function partitionChart(sizes, partitions) {
  const { values } = sizes;
  const gap = values.length > 100 ? 0 : 0.15;
  const top = (bytes) => 100 - (bytes / sizes.largest) * 99;
  const bar = (bytes, index) => `M${index + gap / 2} 100V${top(bytes)}h${1 - gap}V100z`;
  const columns = Math.max(values.length, 12);
  const frame = { viewBox: `0 0 ${columns} 100`, preserveAspectRatio: "none" };
  const chart = svg("svg", { class: "partitions", role: "img", "aria-label": "Bytes in each partition", ...frame },
    svg("path", { class: "reduce running", d: values.map(bar).join("") }),
    svg("path", { class: "reduce", d: bar(sizes.largest, values.indexOf(sizes.largest)) }),
    svg("path", { class: "mean", d: `M0 ${top(sizes.mean)}H${columns}` }));
  return withTip(chart, (x, _, width) => {
    const index = Math.max(0, Math.min(Math.floor((x / width) * columns), values.length - 1));
    const [first, next] = [index, index + 1].map((place) => Math.ceil((place * partitions) / values.length));
    const name = next - first > 1 ? `Largest of partitions ${first} to ${next - 1}` : `Partition ${first}`;
    return [el("b", name), el("", size(values[index]))];
  });
}

function drawBalance(report) {
  const { skew, c3 } = report;
  const path = c3.serial_seconds > 0 && el("p.faint",
    `One after another the finished tasks take ${duration(c3.serial_seconds)}; the slowest map and the slowest reduce `,
    `take ${duration(c3.slowest_map_seconds + c3.slowest_reduce_seconds)}. That allows a speed-up of at most `,
    el("b", `${number(+c3.speedup_limit.toFixed(1))}×`), ".");
  if (!skew) {
    const why = report.phases.reduce ? "No reducer has read anything." : "This job has no reduce phase.";
    return [heading("Partitions and skew"), el("p.faint", why), path];
  }
  const sizes = skew.partition_bytes;
  const keys = skew.heavy_keys.filter((key) => key.share >= 0.001).slice(0, 3).map((key) =>
    [el("code", key.key), number(key.partition), size(key.size), percent(key.share)]);
  return [
    heading("Partitions and skew", `the largest is ${skew.ratio.toFixed(1)}× the mean`),
    partitionChart(sizes, report.phases.reduce.total),
    el(".caption.faint",
      el("span", `${count(report.phases.reduce.total, "partition")}, mean ${size(sizes.mean)}`),
      el("span", `largest: number ${sizes.largest_task}, ${size(sizes.largest)}`)),
    keys.length > 0 && table(["Heaviest keys", ">Partition", ">Size", ">Share"], keys),
    path,
  ];
}
