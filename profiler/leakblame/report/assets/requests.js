// The buttons of a table or a list are one tab stop, with the arrow keys between them.
function moveBetweenButtons(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity }[event.key];
  if (!step) return;
  event.preventDefault();
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  const next = buttons[Math.max(0, Math.min(buttons.indexOf(event.target) + step, buttons.length - 1))];
  for (const button of buttons) button.tabIndex = button === next ? 0 : -1;
  next.focus();
}

// The table of requests. When a finding is chosen, it shows that finding's worst requests and each one's share of it.
function drawRequests({ rows, total, isAFleet }) {
  const [ID, REPLICA, BYTES] = [0, 3, 6];
  const milliseconds = (seconds) => (seconds === null ? "" : `${(seconds * 1000).toFixed(1)} ms`);
  const columns = [["ID"], ["Label"], ["Outcome"], ["Replica"], ["PID", String], ["Took", milliseconds], ["Left behind", formatSize]]
    .map(([name, format], at) => ({ name, format, at }))
    .filter(({ name }) => isAFleet || name !== "Replica");
  const section = d3.select("#requests").attr("hidden", null);
  const naturally = new Intl.Collator("en", { numeric: true }).compare;

  // The state's "sort" is a column's name, with a minus in front for descending order.
  function sorting() {
    const text = state.get("sort") || "-Left behind";
    return [columns.find(({ name }) => name === text.replace("-", "")) ?? columns.at(-1), text.startsWith("-")];
  }

  function sortBy(column) {
    const [current, downwards] = sorting();
    const wantsDownwards = column === current ? !downwards : Boolean(column.format);
    state.set({ sort: (wantsDownwards ? "-" : "") + column.name });
  }

  function ofTheFinding() {
    const { requests, request_bytes } = data.findings[state.finding];
    const held = new Map(requests.map((id, at) => [id, request_bytes[at]]));
    return rows.filter(([id]) => held.has(id)).map((row) => row.with(BYTES, held.get(row[ID]) ?? row[BYTES]));
  }

  function showRequest(row) {
    state.go({ peak: "", request: row[ID], of: isAFleet ? row[REPLICA] : "", label: "", kind: "", zoom: "" });
    showWhatIsChosen();
  }

  section.select("tbody").on("keydown", moveBetweenButtons);
  const heads = section.select("thead tr").selectAll("th").data(columns).join("th").classed("number", ({ format }) => format);
  heads.append("button").text(({ name }) => name).on("click", (_, column) => sortBy(column));

  function draw() {
    const [{ at, format }, downwards] = sorting();
    const compare = (a, b) => (format ? (a[at] ?? -1) - (b[at] ?? -1) : naturally(a[at] ?? "", b[at] ?? ""));
    const term = state.get("filter").trim().toLowerCase();
    const among = state.finding === null ? rows : ofTheFinding();
    const shown = among.filter((row) => columns.some((one) => !one.format && row[one.at]?.toLowerCase().includes(term)));
    shown.sort((a, b) => (downwards ? compare(b, a) : compare(a, b)));
    heads.attr("aria-sort", (column) => (column.at !== at ? null : downwards ? "descending" : "ascending"));
    const lines = section.select("tbody").html("").selectAll("tr").data(shown).join("tr");
    lines.append("td").append("button").text(([id]) => id).attr("title", ([id]) => id)
      .attr("tabindex", (_, at) => (at ? -1 : 0)).on("click", (_, row) => showRequest(row));
    for (const column of columns.slice(1))
      lines.append("td").classed("number", column.format).text((row) => (column.format ?? ((text) => text))(row[column.at]));
    let count = state.finding === null ? `All ${formatCount(total)} that are known.` : `This finding's ${formatCount(among.length)} worst.`;
    if (state.finding !== null && !among.length) count = "This finding names no requests.";
    if (state.finding === null && rows.length < total)
      count = `The worst ${formatCount(rows.length)} of ${formatCount(total)}, with each finding's worst. For all of them, run leakblame requests.`;
    byId("request-count").textContent = term ? `${count} ${formatCount(shown.length)} pass the filter.` : count;
  }

  state.bind("filter");
  state.watch(["filter", "sort", "finding"], draw);
}
