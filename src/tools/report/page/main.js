// Puts the page together from the data that `weft report` embedded.

function grid(cards, kind = "") {
  return cards.some(Boolean) && html("div", { class: `grid ${kind}` }, cards);
}

function section(title, ...parts) {
  return parts.flat().some(Boolean) && html("section", {}, html("h2", {}, title), parts);
}

function chartSections(runs, axis, stepAxis) {
  const metric = (title, field, options) => curveCard(title, runs, axis, (run) => run.metrics.curves[field], options);
  const sources = [...new Set(runs.flatMap((run) => run.metrics.sources.map((source) => source.name)))];
  const ofSource = (name) => (run) => run.metrics.sources.find((source) => source.name === name)?.points;
  return [
    grid([metric("Training loss", "loss", { height: 300 }), metric("Validation loss", "valid_loss", { height: 300 })], "wide"),
    grid([
      metric("Learning rate", "lr", { fromZero: true }),
      metric("Gradient norm", "grad_norm", { logarithmic: true }),
      metric("Tokens per second", "tokens_per_s", { fromZero: true }),
      metric("Peak memory (MiB)", "peak_memory_mib", { fromZero: true }),
      metric("MFU", "mfu", { fromZero: true }),
      metric("Loss scale", "loss_scale", { logarithmic: true }),
      metric("z-loss", "z_loss"),
    ]),
    section("Preferences", grid([
      metric("Reward margin", "reward_margin"),
      metric("Reward accuracy", "reward_accuracy"),
      metric("Validation reward accuracy", "valid_reward_accuracy"),
    ])),
    section("Validation loss by source", grid([
      ...sources.map((name) => curveCard(name, runs, axis, ofSource(name))),
      metric("Mean by the sources' weights", "valid_loss_weighted"),
    ])),
    section("Experts", grid([
      metric("Busiest expert over the mean, in the worst layer", "expert_imbalance"),
      metric("Balance loss", "aux_loss"),
      ...runs.map((run) => expertCard(run, stepAxis)),
    ], "wide")),
  ];
}

// The charts along steps, and a switch to tokens if every run has counted them.
function chartsWithAxes(runs, stepAxis) {
  const charts = html("div", {}, chartSections(runs, stepAxis, stepAxis));
  if (!runs.every((run) => run.metrics.curves.tokens)) return { charts };
  const tokenAxis = sharedAxis(0, Math.max(...runs.map((run) => run.metrics.last.tokens)), "tokens", 1);
  tokenAxis.placeOf = tokensAt;
  const switcher = toggle("by tokens", false, (pressed) => {
    charts.replaceChildren(html("div", {}, chartSections(runs, pressed ? tokenAxis : stepAxis, stepAxis)));
    redrawAll();
  });
  return { charts, controls: [switcher, tokenAxis.reset] };
}

function showReport({ runs }) {
  runs.forEach((run, index) => Object.assign(run, { index, shown: true }));
  const lastStep = Math.max(...runs.map((run) => run.metrics.last_step));
  const axis = sharedAxis(0, Math.max(2, lastStep), "step", 1);
  const title = runs.length === 1 ? runs[0].name : `${runs.length} runs`;
  const legend = runs.map((run) => toggle(runLabel(run), true, (shown) => {
    run.shown = shown;
    redrawAll();
  }));
  const { charts, controls } = chartsWithAxes(runs, axis);
  const settings = settingsCards(runs);
  document.title = `${title} – weft report`;
  const main = filled(document.querySelector("main"), {}, [
    html("h1", {}, title),
    resultsCard(runs),
    runs.map((run) => run.notes.map((note) => html("p", { class: "note" }, runLabel(run), `: ${note}`))),
    lastStep === 0 ? hint("No step has finished yet.") : html("section", {},
      html("div", { class: "legend toolbar" }, legend, controls, axis.reset),
      hint("Drag across a chart to zoom, or click a run's name to hide it. An upright dashed line is a restart, " +
        "× is a value that was not finite, and a band spans the extremes of the steps that share a point."),
      charts),
    section("Timeline", runs.map(timelineCard)),
    section("Starts", startsCard(runs)),
    section("Settings that differ", settings.different),
    section(runs.length > 1 ? "Settings in common" : "Settings", grid(settings.same)),
  ]);
  let drawnWidth = null;
  const fit = () => {
    if (drawnWidth === main.clientWidth) return;
    drawnWidth = main.clientWidth;
    redrawAll();
    fit();  // The charts may have brought a scroll bar.
  };
  fit();
  addEventListener("resize", fit);
  addEventListener("scroll", (event) => showTooltip(event, []));
}

showReport(JSON.parse(document.getElementById("data").textContent));
