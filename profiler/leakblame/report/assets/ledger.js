// The ledger: its parts stacked over the time of day, beside the last figures. After those, a line shows the total.
function drawLedger({ title, rows, parts, timelines }) {
  const palette = ["#8c8c8c", "#e15759", "#f28e2b", "#edc948", "#d4a6c8", "#4e79a7", "#76b7b2", "#9c755f", "#b07aa1",
    "#59a14f", "#ff9da7", "#a0cbe8", "#bab0ac", "#8cd17d", "#6b4fbb"];
  const colour = d3.scaleOrdinal(Object.values(parts), palette);
  const section = d3.select("#ledger").attr("hidden", null);
  section.select("#ledger-title").text(title);
  const row = section.select("tbody").selectAll("tr").data(rows).join("tr");
  const name = row.append("td");
  name.append("span").attr("class", "swatch").style("background", ([part]) => colour(part));
  name.append("span").text(([part]) => part);
  for (const column of [1, 2]) row.append("td").attr("class", "number").text((cells) => cells[column]);

  function drawTimeline({ clock, entries, totals, limit, marks }, replica) {
    // This is the first chart of a replica that has no chart of its rise.
    const peaks = data.rise.charts.some((chart) => chart.replica === replica) ? [] : peaksToMark(replica);
    const points = [...entries, ...totals];
    const layers = d3.stack().keys(Object.keys(parts)).value((entry, key) => Math.max(entry[key], 0))(entries);
    const highest = d3.max([...layers.at(-1).map((point) => point[1]), ...totals.map((total) => total.charged), ...peaks.map(({ bytes }) => bytes)]);
    const showsLimit = limit && limit < 3 * highest;
    const plot = makeTimePlot(section.select("#charts"), clock, points.map((point) => point.time), marks, {
      title: "Memory by part, over time",
      top: Math.max(highest, showsLimit ? limit : 0),
      reach: peaks.map(({ at }) => at),
      describe: (at) => [
        `all: ${formatSize(points[at].charged)}`,
        ...Object.keys(parts).filter((key) => points[at][key]).map((key) => `${parts[key]}: ${formatSize(points[at][key])}`),
      ],
    });
    const area = d3.area((point) => plot.at(point.data.time), (point) => plot.y(point[0]), (point) => plot.y(point[1]));
    plot.layer.selectAll("path").data(layers).join("path").attr("d", area).attr("fill", ({ key }) => colour(parts[key]));
    const line = d3.line((point) => plot.at(point.time), (point) => plot.y(point.charged));
    if (totals.length) plot.layer.append("path").attr("class", "line").attr("d", line([entries.at(-1), ...totals]));
    if (showsLimit) plot.markLevel(limit, `limit, ${formatSize(limit)}`);
    markPeaks(section.select("#charts"), plot, peaks, points.map((point) => point.time), points.map((point) => point.charged));
  }

  if (timelines.length > 1) {
    byId("replica").parentElement.hidden = false;
    timelines.forEach((one, at) => byId("replica").append(new Option(one.name, at || "")));
    state.bind("replica");
  }
  state.watch(["replica", "peak", "width"], () => {
    const timeline = timelines[Number(state.get("replica"))] ?? timelines[0];
    byId("charts").replaceChildren();
    if (timeline.entries.length + timeline.totals.length > 1) drawTimeline(timeline, timelines.indexOf(timeline));
  });
}

function drawGpus(ledgers) {
  const section = d3.select("#gpus").attr("hidden", null);
  for (const [title, parts] of ledgers) {
    const table = section.append("table");
    table.append("caption").text(title);
    const row = table.append("tbody").selectAll("tr").data(parts).join("tr");
    row.append("td").text(([name]) => name);
    row.append("td").attr("class", "number").text(([, size]) => size);
  }
}
