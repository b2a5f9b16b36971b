// The lists further down: hosts, counters, rounds, skipped records, and the attempts with their logs.

const wentWrong = (attempt) => attempt.outcome === "failed" || attempt.outcome === "lost";
const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const failures = (value) => el(value ? "span.bad" : "span.faint", number(value));

function obituary(host) {
  const text = [
    `Lost at ${duration(host.lost)}: ${host.reason.replace(/\.$/, "")}.`,
    host.interrupted.length > 0 && ` It was running ${host.interrupted.join(", ")}.`,
    host.redone > 0 && ` It held the output of ${count(host.redone, "finished task")}.`,
  ];
  return el("tr.note", Object.assign(el("td", text), { colSpan: 6 }));
}

function drawHosts(report) {
  const lostFirst = [...report.hosts].sort((a, b) => (a.lost === null) - (b.lost === null) || byName(a, b));
  const [hosts, more] = shorten("hosts", lostFirst, 12);
  const rows = hosts.flatMap((host) => [
    [
      [el(host.lost === null ? "i.dot" : "i.dot.failed"), host.name],
      number(host.slots), size(host.memory), number(host.running), number(host.done), failures(host.failed),
    ],
    ...(host.lost === null ? [] : [obituary(host)]),
  ]);
  return [
    heading("Hosts"),
    rows.length ? table(["Host", ">Slots", ">Memory", ">Running", ">Done", ">Failed"], rows)
      : el("p.faint", "Waiting for the first host to join."),
    more,
  ];
}

const taskName = (attempt) => [`${attempt.kind} ${attempt.task} `, attempt.role !== "first" && pill(attempt.role)];

function drawRunning(report) {
  const [attempts, more] = shorten("running", report.running, 8);
  const row = (attempt) =>
    [[taskName(attempt), attempt.status], attempt.host, meter([attempt.kind, attempt.fraction]), duration(attempt.seconds)];
  return attempts.length > 0 &&
    [heading("Running now", "oldest first"), table(["Task", "Host", "Progress", ">For"], attempts.map(row)), more];
}

function drawCounters(report) {
  const builtIn = (name) => /^(map|shuffle|spill|reduce|output|skipped)\./.test(name);
  const ownFirst = Object.entries(report.counters).sort(([a], [b]) => builtIn(a) - builtIn(b));
  const [counters, more] = shorten("counters", ownFirst, 60);
  const row = ([name, value]) => el("li", el(builtIn(name) ? "code" : "code.own", name), el("span.num", number(value)));
  return [
    heading("Counters", report.state === "running" && "running tasks included"),
    counters.length ? el("ul.counters", counters.map(row)) : el("p.faint", "Nothing has been counted yet."),
    more,
  ];
}

function drawRounds(report) {
  const [rounds, more] = shorten("rounds", [...report.rounds].reverse(), 10);
  const tasks = (phase) => phase && [
    `${number(phase.done)}/${number(phase.total)}`,
    phase.waiting > 0 && `, ${number(phase.waiting)} waiting`,
    phase.running > 0 && `, ${number(phase.running)} running`,
    phase.failed > 0 && el("span.bad", `, ${number(phase.failed)} failed`),
  ];
  const row = (round) => [
    number(round.number),
    [`${round.name} `, round.state !== "succeeded" && pill(round.state)],
    tasks(round.tasks.map), tasks(round.tasks.reduce),
    ...[round.input_bytes, round.shuffle_bytes, round.output_bytes].map(size),
    duration(round.seconds),
  ];
  const columns = ["Round", "Job", ">Maps", ">Reduces", ">Input", ">Shuffle", ">Output", ">Time"];
  return report.rounds.length > 1 && [heading("Rounds", "newest first"), table(columns, rounds.map(row)), more];
}

function drawSkipped(report) {
  const total = Math.max(sum(report.rounds.map((round) => round.skipped)), report.skipped.length);
  const [records, more] = shorten("skipped", report.skipped, 10);
  const entry = (record) => el(".record",
    el("", el("b", record.file ?? record.phase), record.offset !== null && `, offset ${record.offset}`),
    el(".bad", record.error),
    el("pre", record.content));
  const aside = total > report.skipped.length ? `${report.skipped.length} of ${number(total)}` : number(total);
  return total > 0 && [heading("Skipped records", aside), records.map(entry), more];
}

function logsOf(attempt) {
  const texts = { traceback: attempt.error, stdout: attempt.stdout, stderr: attempt.stderr };
  const blocks = Object.entries(texts).flatMap(([name, text]) => (text ? [el("h3", name), el("pre", text)] : []));
  return blocks.length ? blocks : [el("p.faint", "It left no message.")];
}

// An ended attempt never changes, so its element is kept, and stays open while the page refreshes.
const attemptElements = new Map();
function attemptElement(attempt) {
  if (attemptElements.has(attempt.id)) return attemptElements.get(attempt.id);
  const gist = (attempt.error || attempt.stderr || attempt.stdout).trim().split("\n").at(-1).slice(0, 200);
  const where = `${attempt.host}, ${duration(attempt.seconds)}${attempt.round > 1 ? `, round ${attempt.round}` : ""}`;
  const body = el(".logs");
  const element = el("details",
    el("summary", el("b", taskName(attempt)), pill(attempt.outcome), el("span.faint", where), el("code", gist)), body);
  element.ontoggle = async () => {
    element.ontoggle = null;
    body.replaceChildren(...logsOf(attempt));
    // Once the job has ended, the abridged text is all there is.
    const whole = attempt.abridged && (await ask(`attempts/${attempt.id}.json`));
    if (whole) body.replaceChildren(...logsOf(whole));
  };
  attemptElements.set(attempt.id, element);
  return element;
}

function drawAttempts(report) {
  const worstFirst = [...report.attempts].sort((a, b) => wentWrong(b) - wentWrong(a));
  const [attempts, more] = shorten("attempts", worstFirst, 15);
  const omitted = report.attempts_omitted > 0 ? `; ${number(report.attempts_omitted)} more were not kept` : "";
  return attempts.length > 0 && [
    heading("Logs and tracebacks", `attempts that went wrong or printed${omitted}`),
    attempts.map(attemptElement),
    more,
  ];
}

function drawFooter(report) {
  return [`fastmr ${report.fastmr}`, LIVE && [" · ", Object.assign(el("a", "status.json"), { href: "status.json" })]];
}
