// The ledger: its parts stacked over time, beside the last figures.
function drawLedger({ title, rows, parts, timelines }) {
  const [WIDTH, HEIGHT, LEFT, BOTTOM] = [760, 300, 72, 24];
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

  for (const { name, entries, limit, deaths } of timelines.filter((one) => one.entries.length > 1)) {
    if (timelines.length > 1) section.select("#charts").append("p").text(name);
    const layers = d3.stack().keys(Object.keys(parts)).value((entry, key) => Math.max(entry[key], 0))(entries);
    const top = d3.max(layers.at(-1), (point) => point[1]);
    const showsLimit = limit && limit < 3 * top;
    const x = d3.scaleLinear(d3.extent([...entries.map((e) => e.time), ...deaths.map(([time]) => time)]), [LEFT, WIDTH - 20]);
    const y = d3.scaleLinear([0, (1.05 * Math.max(top, showsLimit ? limit : 0)) / 2 ** 20], [HEIGHT - BOTTOM, 8]);
    const height = (bytes) => y(bytes / 2 ** 20);
    const svg = section.select("#charts").append("svg")
      .attr("viewBox", [0, 0, WIDTH, HEIGHT]).attr("role", "img").attr("aria-label", "Memory by part, over time");
    const area = d3.area((point) => x(point.data.time), (point) => height(point[0]), (point) => height(point[1]));
    svg.selectAll("path").data(layers).join("path").attr("d", area).attr("fill", ({ key }) => colour(parts[key]))
      .append("title").text(({ key }) => parts[key]);
    svg.append("g").attr("transform", `translate(0,${HEIGHT - BOTTOM})`).call(d3.axisBottom(x).ticks(8).tickFormat((s) => `${s} s`));
    svg.append("g").attr("transform", `translate(${LEFT},0)`).call(d3.axisLeft(y).ticks(5).tickFormat((mib) => `${mib} MiB`));
    const mark = (x1, y1, x2, y2, text) => {
      svg.append("line").attr("class", "mark").attr("x1", x1).attr("y1", y1).attr("x2", x2).attr("y2", y2);
      svg.append("text").attr("x", x2 - 4).attr("y", y1 + 12).attr("text-anchor", "end").text(text);
    };
    if (showsLimit) mark(LEFT, height(limit), WIDTH - 20, height(limit), "limit");
    for (const [time, pid] of deaths) mark(x(time), 0, x(time), HEIGHT - BOTTOM, `${pid} died`);
  }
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
