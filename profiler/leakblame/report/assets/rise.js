// The first chart: memory while serving, stacked by cause. Each band, and its entry in the legend, leads to its finding.
function drawRise({ title, charts }) {
  const COLOURS = ["#e15759", "#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#edc948", "#76b7b2", "#ff9da7", "#9c755f"];
  const section = d3.select("#rise").attr("hidden", null);
  section.select("h2").text(title || "Memory while serving");

  function layersOf({ times, charged, bands, small }, peaks) {
    const base = charged.map((bytes) => Math.min(bytes, charged[0]));
    const layers = [
      { name: "there before", colour: "var(--line)", bytes: base },
      ...bands.map(({ place, bytes }, at) => {
        const { title, summary } = data.findings[place];
        return { name: `${data.whole.indexOf(place) + 1}. ${title}`, summary, colour: COLOURS[at % COLOURS.length], bytes, place };
      }),
      { name: "small findings", colour: "#a0cbe8", bytes: small },
    ];
    const left = charged.map((bytes, at) => Math.max(bytes - d3.sum(layers, (layer) => layer.bytes[at]), 0));
    // A peak that lasts long enough to be sampled is in no finding's band.
    const name = peaks.some(({ at, isNotable }) => isNotable && at >= times[0]) ? "peaks, and unexplained" : "unexplained";
    return [...layers, { name, colour: "#8c8c8c", bytes: left }].filter((layer) => layer.bytes.some(Boolean));
  }

  function open({ place }) {
    chooseFinding(place);
    showWhatIsChosen();
  }

  function draw(chart) {
    const { clock, times, charged, limit, marks, replica } = chart;
    const peaks = peaksToMark(replica);
    const startUp = peaks.some(({ at }) => at < times[0]) ? [...chart.startUp, [times[0], charged[0]]] : [];
    const curve = [...startUp, ...d3.zip(times, charged)];
    const [layers, highest] = [layersOf(chart, peaks), d3.max([...curve.map(([, bytes]) => bytes), ...peaks.map(({ bytes }) => bytes)])];
    const showsLimit = limit && limit < 3 * highest;
    const plot = makeTimePlot(section.select("#rise-chart"), clock, times, marks, {
      title: "Memory while serving, by cause",
      top: Math.max(highest, showsLimit ? limit : 0),
      reach: [curve[0][0], ...peaks.map(({ at }) => at)],
      describe: (at) => [`all: ${formatSize(charged[at])}`, ...layers.map(({ name, bytes }) => `${name}: ${formatSize(bytes[at])}`)],
    });
    const stacked = d3.stack().keys(layers).value((at, layer) => layer.bytes[at])(d3.range(times.length));
    const area = d3.area((point) => plot.at(times[point.data]), (point) => plot.y(point[0]), (point) => plot.y(point[1]));
    const paths = plot.layer.selectAll("path").data(stacked).join("path").attr("d", area).style("fill", ({ key }) => key.colour);
    paths.filter(({ key }) => "place" in key).attr("class", "band").on("click", (_, { key }) => open(key))
      .append("title").text(({ key }) => key.summary);
    if (startUp.length)
      plot.layer.append("path").style("fill", "var(--line)").attr("d", d3.area(([time]) => plot.at(time), plot.y(0), ([, bytes]) => plot.y(bytes))(startUp));
    if (showsLimit) plot.markLevel(limit, `limit, ${formatSize(limit)}`);
    markPeaks(section.select("#rise-chart"), plot, peaks, ...d3.transpose(curve));
    const entries = section.select("#legend").selectAll("li").data(layers.toReversed()).join("li");
    entries.append("span").attr("class", "swatch").style("background", ({ colour }) => colour);
    entries.filter((layer) => !("place" in layer)).append("span").text(({ name }) => name);
    entries.filter((layer) => "place" in layer).append("button").text(({ name, summary }) => `${name} ${summary}`)
      .on("click", (_, layer) => open(layer));
  }

  if (charts.length > 1) {
    byId("rise-replica").parentElement.hidden = false;
    charts.forEach((one, at) => byId("rise-replica").append(new Option(one.name, at || "")));
    state.bind("rise-replica");
  }
  state.watch(["rise-replica", "peak", "width"], () => {
    for (const id of ["rise-chart", "legend"]) byId(id).replaceChildren();
    draw(charts[Number(state.get("rise-replica"))] ?? charts[0]);
  });
}
