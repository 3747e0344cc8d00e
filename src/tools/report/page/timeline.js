// One traced step, with a track for each rank. Waits lie in a strip below the work, which they may interrupt.

const SPAN_KINDS = [
  { label: "forward", colour: "c0", pattern: /^forward/ },
  { label: "weight gradients", colour: "c2", pattern: /weight/ },
  { label: "backward", colour: "c1", pattern: /backward|input/ },
  { label: "update", colour: "c3", pattern: /^/ },
];
const WAIT_KIND = { label: "waiting", colour: "wait" };
const TRACK_HEIGHT = 36;

function timelineCard(run) {
  if (!run.trace) return null;
  const tracks = run.trace.ranks.map((rank) => ({
    name: rank.name,
    spans: rank.spans.map(([name, start, length, waits]) => ({
      name, start, length, waits, kind: waits ? WAIT_KIND : SPAN_KINDS.find((kind) => kind.pattern.test(name)),
    })),
  }));
  const spans = tracks.flatMap((track) => track.spans);
  const axis = sharedAxis(0, spans.reduce((end, span) => Math.max(end, span.start + span.length), 1e-3), "milliseconds", 1e-3);
  const draw = (frame) => {
    const { x, top } = frame;
    const mark = (span, y) => {
      const width = Math.max(0.5, x(span.start + span.length) - x(span.start) - 0.7);
      const box = span.waits ? { y: y + 23, height: 6 } : { y, height: 22 };
      return svg("rect", { class: `span ${span.kind.colour}`, x: x(span.start), width, ...box });
    };
    return {
      behind: tracks.map((track, i) => sideLabel(frame, top + i * TRACK_HEIGHT + 11, track.name.split(" (")[0].replace(/^rank (?=\d{3})/, ""))),
      marks: tracks.map((track, i) => track.spans.map((span) => mark(span, top + i * TRACK_HEIGHT))),
      describe: (time, y) => {
        const track = tracks[Math.floor((y - top) / TRACK_HEIGHT)];
        if (!track) return [];
        const here = track.spans.filter((span) => time >= span.start && time <= span.start + span.length);
        return [track.name, ...here.map((span) => [`${span.name} `, html("b", {}, `${figure(span.length, 4)} ms`)])];
      },
    };
  };
  const kinds = [...SPAN_KINDS, WAIT_KIND].filter((kind) => spans.some((span) => span.kind === kind));
  const some = tracks.length < run.trace.ranks_in_all;
  return filled(card([html("bdi", {}, run.name), `, ${run.trace.name}`], axis.reset,
    plot("Timeline", axis, 44 + tracks.length * TRACK_HEIGHT, draw),
    html("div", { class: "legend hint" }, kinds.map((kind) => colourKey({ class: kind.colour }, kind.label))),
    some && hint(`${tracks.length} of ${count(run.trace.ranks_in_all)} ranks: the first of each pipeline stage.`)),
  { class: "card row" }, []);
}
