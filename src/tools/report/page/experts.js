// A map of each expert's load over a run: blue below an even share, orange above it.

function loadPaint(timesEven) {
  const strength = Math.min(1, Math.abs(Math.log2(timesEven)) / 2);
  return { fill: "currentColor", "fill-opacity": strength.toFixed(2), class: `cell ${timesEven < 1 ? "c0" : "c1"}` };
}

function expertCard(run, axis) {
  const columns = run.metrics.expert_load;
  if (columns.length === 0) return null;
  const experts = columns[0][2].length;
  const draw = (frame) => {
    const { x, top, bottom } = frame;
    const rowHeight = (bottom - top) / experts;
    // Cells of one paint share a path, since there may be a hundred thousand.
    const outlines = new Map();
    for (const [first, last, shares] of columns) {
      shares.forEach((share, expert) => {
        const level = Math.max(-16, Math.min(16, Math.round(8 * Math.log2(share * experts))));
        const y = (row) => (top + row * rowHeight).toFixed(2);
        const cell = `M${x(first - 1)},${y(expert)}H${x(last)}V${y(expert + 1)}H${x(first - 1)}Z`;
        outlines.set(level, (outlines.get(level) ?? "") + cell);
      });
    }
    return {
      behind: linearTicks(0, Math.max(0.5, experts - 1), 8, 1).map((e) => sideLabel(frame, top + (e + 0.5) * rowHeight, String(e))),
      marks: [...outlines].map(([level, d]) => svg("path", { d, ...loadPaint(2 ** (level / 8)) })),
      describe: (step, y) => {
        const [first, last, shares] = columns.find((column) => step > column[0] - 1 && step <= column[1]) ?? [];
        const expert = Math.floor((y - top) / rowHeight);
        const share = shares?.[expert];
        if (share === undefined) return [];
        return [[`expert ${expert} `, html("b", {}, `${figure(100 * share, 3)}%`)],
          `${figure(share * experts, 3)} times an even share, ${stepRange(first, last)}`];
      },
    };
  };
  const keys = [[0.25, "¼ or less"], [0.5, "½"], [2, "2"], [4, "4 or more"]];
  return card(["Load by expert: ", html("bdi", {}, run.name)], null, plot("Load by expert", axis, experts > 32 ? 300 : 220, draw),
    html("div", { class: "legend hint" }, "Times an even share:", keys.map(([times, text]) => colourKey(loadPaint(times), text))));
}
