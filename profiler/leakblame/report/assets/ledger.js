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

  function tickFormat(seconds) {
    const pattern = seconds < 5 ? "%H:%M:%S.%L" : seconds < 600 ? "%H:%M:%S" : seconds < 86400 ? "%H:%M" : seconds < 6 * 86400 ? "%b %d %H:%M" : "%b %d";
    return d3.timeFormat(pattern);
  }

  function drawTimeline({ startedAt, entries, totals, limit, marks }) {
    const points = [...entries, ...totals];
    const moment = (seconds) => new Date((startedAt + seconds) * 1000);
    const layers = d3.stack().keys(Object.keys(parts)).value((entry, key) => Math.max(entry[key], 0))(entries);
    const highest = d3.max([...layers.at(-1).map((point) => point[1]), ...totals.map((total) => total.charged)]);
    const showsLimit = limit && limit < 3 * highest;
    const [first, last] = d3.extent([...points.map((point) => point.time), ...marks.map(([time]) => time)]);
    const describe = (at) => [
      d3.timeFormat("%Y-%m-%d %H:%M:%S %Z")(moment(points[at].time)),
      `all: ${formatSize(points[at].charged)}`,
      ...Object.keys(parts).filter((key) => points[at][key]).map((key) => `${parts[key]}: ${formatSize(points[at][key])}`),
    ];
    const plot = makePlot(section.select("#charts"), {
      title: "Memory by part, over time",
      scale: d3.scaleTime([moment(first), moment(last)], []),
      format: tickFormat(last - first),
      top: Math.max(highest, showsLimit ? limit : 0),
      places: points.map((point) => moment(point.time)),
      describe,
    });
    const area = d3.area((point) => plot.x(moment(point.data.time)), (point) => plot.y(point[0]), (point) => plot.y(point[1]));
    plot.layer.selectAll("path").data(layers).join("path").attr("d", area).attr("fill", ({ key }) => colour(parts[key]));
    const line = d3.line((point) => plot.x(moment(point.time)), (point) => plot.y(point.charged));
    if (totals.length) plot.layer.append("path").attr("class", "line").attr("d", line([entries.at(-1), ...totals]));
    if (showsLimit) plot.markLevel(limit, `limit, ${formatSize(limit)}`);
    for (const [time, text] of marks) plot.markPlace(moment(time), text);
  }

  if (timelines.length > 1) {
    byId("replica").parentElement.hidden = false;
    timelines.forEach((one, at) => byId("replica").append(new Option(one.name, at || "")));
    state.bind("replica");
  }
  state.watch(["replica", "width"], () => {
    const timeline = timelines[Number(state.get("replica"))] ?? timelines[0];
    byId("charts").replaceChildren();
    if (timeline.entries.length + timeline.totals.length > 1) drawTimeline(timeline);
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
