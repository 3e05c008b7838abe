// The peaks. Choosing one shows what was live then in the flame graph, with the requests that were in flight.
function choosePeak(place) {
  const peak = data.peaks.each[place];
  const charts = {};
  if (peak?.device === null) {
    const chart = data.rise.charts.findIndex(({ replica }) => replica === peak.replica);
    if (chart >= 0) charts["rise-replica"] = chart || "";
    else charts.replica = peak.replica || "";
  }
  if (place !== state.peak) state.go({ ...NOTHING_CHOSEN, ...charts, peak: peak ? place + 1 : "" });
  if (peak) showWhatIsChosen();
}

function addPeakChooser(parent, place) {
  const choose = () => choosePeak(state.peak === place ? null : place);
  return parent.append("button").attr("class", "choose of-peak").datum(place).on("click", choose);
}

// The host's peaks that one replica's chart marks, the highest first.
function peaksToMark(replica) {
  const peaks = data.peaks.each.map((peak, place) => ({ ...peak, place }));
  return peaks.filter((one) => one.replica === replica && one.device === null && (one.isNotable || one.ranOut || one.place === state.peak));
}

// A peak may be over before any sample sees it, so each gets a spike of its own, from the curve through `times` and `levels`.
// The tips are buttons that lie over the chart, as a screen reader takes the chart for one image.
function markPeaks(parent, plot, peaks, times, levels) {
  const levelAt = (time) => (time < times[0] || time > times.at(-1) ? 0 : d3.scaleLinear(times, levels)(time));
  const named = peaks.find(({ place }) => place === state.peak) ?? peaks[0];
  for (const peak of peaks) {
    const [x, y, foot] = [plot.at(peak.at), plot.y(peak.bytes), plot.y(Math.min(levelAt(peak.at), peak.bytes))];
    const name = `Peak of ${peak.summary}`;
    plot.layer.append("path").attr("class", "spike").attr("d", `M${x - 1.5},${foot}L${x},${y}L${x + 1.5},${foot}`);
    parent.append("button").attr("class", "tip").attr("title", name).attr("aria-label", name)
      .attr("aria-pressed", peak.place === state.peak)
      .style("left", `${x}px`).style("top", `${y}px`).style("z-index", peaks.length - peaks.indexOf(peak))
      .on("click", () => choosePeak(peak.place));
    if (peak === named) plot.namePoint(x, y, `${peak.phase === "start-up" ? "start-up's " : ""}peak, ${formatSize(peak.bytes)}`);
  }
}

function drawPeaks({ each, whole, byLabel, isAFleet }) {
  const section = d3.select("#peaks").attr("hidden", null);
  const chosenOne = d3.select("#at-peak");
  // Why memory ran out is for its finding to say, which also weighs leaks.
  const causeOf = (peak) => (peak.ranOut ? "Memory ran out." : peak.details[0]);

  function drawByLabel({ rows, total }) {
    const name = ({ label, unit, device }) =>
      `${label ?? "other labels"}${unit === "step" ? " (steps)" : ""}${device === null ? "" : `, on GPU ${device}`}`;
    const columns = [
      ["Label", name],
      ...(isAFleet ? [["Replica", (row) => row.capture]] : []),
      ["Count", (row) => formatCount(row.count), true],
      ...[["p50", "p50_bytes"], ["p99", "p99_bytes"], ["Most", "max_bytes"]].map(([head, key]) => [head, (row) => formatSize(row[key]), true]),
    ];
    const table = d3.select("#by-label").attr("hidden", null).select("table");
    if (rows.length < total) table.select("caption").append("span").text(` (the largest ${rows.length} of ${formatCount(total)})`);
    const lines = table.select("tbody").selectAll("tr").data(rows).join("tr");
    for (const [head, format, isNumber] of columns) {
      table.select("thead tr").append("th").classed("number", isNumber).text(head);
      lines.append("td").classed("number", isNumber).text(format);
    }
    lines.select("td").attr("title", name);
  }

  function chooseRequest(id) {
    state.go({ request: id === state.get("request") ? "" : id, label: "", zoom: "" });
    showWhatIsChosen();
  }

  function drawChosen() {
    const peak = each[state.peak];
    d3.selectAll(".of-peak").attr("aria-pressed", (place) => place === state.peak);
    chosenOne.attr("hidden", peak ? null : "");
    if (!peak) return;
    const { summary, where, details, requests, inFlight } = peak;
    chosenOne.select("h3").text(summary);
    const said = [where, causeOf(peak), peak.ranOut && "A block that was being asked for counts in full."];
    if (!whole.includes(state.peak)) said.push(...details.slice(1));
    chosenOne.select("#peak-details").selectAll("p").data(said.filter(Boolean)).join("p").text((line) => line);
    chosenOne.select(".scroll").attr("hidden", requests.length ? null : "");
    let count = inFlight ? "No recorded block was put down to one request." : "No request was in flight.";
    if (requests.length) count = "Choose a request to see only what it held.";
    if (requests.length && requests.length < inFlight) count = `The largest ${requests.length} of ${formatCount(inFlight)} in flight. ${count}`;
    chosenOne.select(".hint").text(count);
    const lines = chosenOne.select("tbody").html("").selectAll("tr").data(requests).join("tr");
    lines.append("td").append("button").text(([id]) => id).attr("title", ([id]) => id)
      .attr("tabindex", (_, at) => (at ? -1 : 0)).on("click", (_, [id]) => chooseRequest(id));
    for (const column of [1, 2]) lines.append("td").text((cells) => cells[column]);
    lines.append("td").attr("class", "number").text((cells) => formatSize(cells[3]));
  }

  each.forEach((peak, place) => {
    const item = section.select("ul").append("li");
    addPeakChooser(item, place).attr("tabindex", place ? -1 : 0).text(peak.summary);
    item.append("span").attr("class", "hint").text(` ${[peak.where, causeOf(peak)].filter(Boolean).join(" ")}`);
  });
  for (const list of [section.select("ul"), chosenOne.select("tbody")]) list.on("keydown", moveBetweenButtons);
  if (byLabel.rows.length) drawByLabel(byLabel);
  state.watch(["peak"], drawChosen);
  state.watch(["peak", "request"], () => {
    chosenOne.selectAll("tbody button").attr("aria-pressed", ([id]) => id === state.get("request").trim());
  });
}
