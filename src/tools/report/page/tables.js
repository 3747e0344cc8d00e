// The tables: results, starts and settings.

const long = (...text) => html("span", { class: "long" }, text);
const code = (text) => long(html("code", {}, text ?? "–"));

function table(headings, rows) {
  return html("div", { class: "scrolls" }, html("table", {},
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => html("td", {}, cell)))))));
}

// A folder without launches.jsonl has only its settings to go by.
function layoutOf(run) {
  const given = ["dp", "tp", "sp", "pp", "ep"].filter((axis) => run.settings[`parallel.${axis}`] > (axis === "dp" ? 0 : 1));
  return run.launches.at(-1)?.layout ?? (given.map((axis) => `${axis}=${run.settings[`parallel.${axis}`]}`).join(" ") || "–");
}

function median(points = []) {
  const values = points.map((point) => point[1]).filter((value) => value !== null).sort((a, b) => a - b);
  return values[values.length >> 1];
}

function resultsCard(runs) {
  const headings = ["Run", "Steps", "Last loss", "Last validation", "Median tokens/s", "Skipped", "Restarts", "Layout", "Device"];
  return html("div", { class: "card" }, table(headings, runs.map((run) => [
    html("span", { class: "long", title: run.folder }, runLabel(run)),
    [count(run.metrics.last_step), run.settings["train.steps"] > 0 && ` of ${count(Number(run.settings["train.steps"]))}`],
    figure(run.metrics.last.loss),
    figure(run.metrics.last.valid_loss),
    figure(median(run.metrics.curves.tokens_per_s), 3),
    count(run.metrics.skipped),
    run.launches.length > 0 ? count(run.launches.length - 1) : "not recorded",
    long(layoutOf(run)),
    long(run.launches.at(-1)?.device ?? "–"),
  ])));
}

function startsCard(runs) {
  const rows = runs.flatMap((run) => run.launches.map((launch) => [
    long(runLabel(run)),
    new Date(1000 * launch.time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" }),
    count(launch.after_step),
    long(launch.layout),
    long(launch.device),
    launch.changes.map(([key, before, after]) => code(`${key}: ${before ?? "–"} → ${after ?? "–"}`)),
  ]));
  if (rows.length === 0) return null;
  return html("div", { class: "card" }, table(["Run", "Time", "After step", "Layout", "Device", "Changed"], rows));
}

function settingsCards(runs) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.settings)))];
  const known = runs.filter((run) => Object.keys(run.settings).length > 0);
  const differs = (key) => known.some((run) => run.settings[key] !== known[0].settings[key]);
  const [different, same] = [keys.filter(differs), keys.filter((key) => !differs(key))];
  const sections = [...new Set(same.map((key) => key.split(".")[0]))].map((section) => html("div", { class: "card" },
    table([`[${section}]`, ""], same.filter((key) => key.startsWith(`${section}.`))
      .map((key) => [code(key.slice(section.length + 1)), code(known[0].settings[key])]))));
  return {
    different: different.length > 0 && html("div", { class: "card" },
      table(["Setting", ...known.map((run) => long(runLabel(run)))],
        different.map((key) => [code(key), ...known.map((run) => code(run.settings[key]))]))),
    same: sections,
  };
}
