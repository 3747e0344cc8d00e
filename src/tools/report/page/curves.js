// A chart of one metric, with a line for each run.

// See curve_json in thinning.hpp.
function unpacked([first, mean, last = first, low = mean, lowStep = first, high = mean, highStep = first, missing = mean === null ? 1 : 0]) {
  return { first, last, step: (first + last) / 2, mean, low, lowStep, high, highStep, missing };
}

// From a run's step to the tokens that it had seen, in a line between the points that are known.
function tokensAt(run) {
  const known = [{ step: 0, mean: 0 }, ...run.metrics.curves.tokens.map(unpacked)];
  return (step) => {
    const next = known.findIndex((point, i) => i > 0 && (point.step >= step || i === known.length - 1));
    const [a, b] = [known[next - 1], known[next]];
    return a.mean + ((b.mean - a.mean) * (step - a.step)) / (b.step - a.step);
  };
}

// The point with its places on the axis. `steps` keeps what they were.
function placed(point, place) {
  const moved = ["first", "last", "step", "lowStep", "highStep"].map((key) => [key, place(point[key])]);
  return { ...point, ...Object.fromEntries(moved), steps: point };
}

// A start that a later one went back behind has left no rows.
function restartSteps(run) {
  const steps = [];
  for (const { after_step: step } of run.launches) {
    while (steps.at(-1) >= step) steps.pop();
    if (step > 0) steps.push(step);
  }
  return steps;
}

// The points in view, and one more on each side.
const inView = (points, axis) =>
  points.filter((point, i) => (points[i + 1] ?? point).last >= axis.low && (points[i - 1] ?? point).first <= axis.high);

function unbrokenStretches(points, drawable) {
  const stretches = [[]];
  for (const point of points) {
    if (drawable(point.mean)) stretches.at(-1).push(point);
    else stretches.push([]);
  }
  return stretches.filter((stretch) => stretch.length > 0);
}

function curveMarks({ run, points, place }, { x, top, bottom }, y, drawable) {
  const path = (kind, d) => d && svg("path", { class: kind, d });
  const along = (stretch, step, value) => stretch.map((point) => `${x(point[step])},${y(point[value])}`).join("L");
  const stretches = unbrokenStretches(points, drawable);
  const drawn = stretches.flat();
  const thinned = stretches.filter((stretch) => stretch[0].last > stretch[0].first);
  // A band is too faint to show a spike that is narrower than a pixel, so those get a stroke.
  const usual = drawn.map((point) => y(point.low) - y(point.high)).sort((a, b) => a - b)[drawn.length >> 1];
  const spikes = drawn.filter((point) => y(point.low) - y(point.high) > 2 * usual + 4);
  const dots = points.length <= 40 ? drawn : stretches.filter((stretch) => stretch.length === 1).flat();
  return svg("g", { class: colourOf(run) },
    restartSteps(run).map(place).map((step) => svg("line", { class: "restart", x1: x(step), x2: x(step), y1: top, y2: bottom })),
    path("band", thinned.map((s) => `M${along(s, "highStep", "high")}L${along([...s].reverse(), "lowStep", "low")}Z`).join("")),
    path("spike", spikes.map((p) => `M${x(p.highStep)},${y(p.high)}V${y(p.mean)}M${x(p.lowStep)},${y(p.low)}V${y(p.mean)}`).join("")),
    path(`curve ${strokeOf(run)}`, stretches.map((stretch) => `M${along(stretch, "step", "mean")}`).join("")),
    dots.map((point) => svg("circle", { class: "dot", cx: x(point.step), cy: y(point.mean), r: 2.5 })),
    path("missing", points.filter((p) => p.missing > 0).map((p) => `M${x(p.step) - 3},${top - 3}l6,6m0,-6l-6,6`).join("")));
}

function describeCurves(series, step, reach) {
  const distance = (point) => Math.max(0, point.first - step, step - point.last);
  // A spike is too narrow to point at exactly, so one nearby wins.
  const height = (point) => point.high - point.low;
  const pointAt = (points) => {
    const closest = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return points.reduce((a, b) => (distance(b) < reach / 2 && height(b) > 2 * height(a) ? b : a), closest);
  };
  const nearest = series.map(({ run, points }) => ({
    run,
    point: pointAt(points),
    covers: step >= points[0].first && step <= points.at(-1).last,
  }));
  const least = Math.min(...nearest.map(({ point }) => distance(point)));
  return nearest.filter(({ point, covers }) => covers || distance(point) <= least + reach).map(({ run, point }) => {
    const spread = point.last > point.first && point.mean !== null;
    return [runLabel(run), " ", html("b", {}, figure(point.mean)), html("div", { class: "hint" },
      spread && "mean of ", stepRange(point.steps.first, point.steps.last),
      spread && `; low ${figure(point.low)}, high ${figure(point.high)} at ${count(point.steps.highStep)}`,
      spread && point.missing > 0 && `; ${count(point.missing)} not finite`)];
  });
}

// `pointsOf(run)` is undefined where a run lacks the metric. There is no card if all do.
function curveCard(title, runs, axis, pointsOf, { logarithmic = false, fromZero = false, height = 220 } = {}) {
  const all = runs.filter(pointsOf).map((run) => {
    const place = axis.placeOf(run);
    return { run, place, points: pointsOf(run).map((packed) => placed(unpacked(packed), place)) };
  });
  if (all.length === 0) return null;
  const draw = (frame) => {
    const series = all.map((one) => ({ ...one, points: inView(one.points, axis) }))
      .filter(({ run, points }) => run.shown && points.length > 0);
    const finite = series.flatMap(({ points }) => points.flatMap((p) => [p.low, p.high])).filter((v) => v !== null);
    const log = logarithmic && finite.some((value) => value > 0);
    const drawable = (value) => value !== null && (!log || value > 0);
    const [low, high] = paddedRange(finite.length > 0 ? finite.filter(drawable) : [0, 1], log, fromZero);
    const y = scale(low, high, frame.bottom, frame.top, log);
    const ticks = finite.length > 0 ? (log ? logTicks : linearTicks)(low, high, Math.round(height / 45)) : [];
    return {
      behind: ticks.map((tick) => [
        svg("line", { class: "rule", x1: frame.left, x2: frame.right, y1: y(tick), y2: y(tick) }),
        sideLabel(frame, y(tick), high < 0.01 && tick !== 0 ? Number(tick.toPrecision(6)).toExponential() : tickLabel(tick)),
      ]),
      marks: series.map((one) => curveMarks(one, frame, y, drawable)),
      describe: (step) => describeCurves(series, step, (axis.high - axis.low) / 100),
    };
  };
  const log = toggle("log", logarithmic, (pressed) => {
    logarithmic = pressed;
    redrawAll();
  });
  return card(title, log, plot(title, axis, height, draw));
}
