// Fills the page. Data only ever goes in through .text(), never as markup.
function drawFindings({ findings, blindness, assurance, notes }) {
  const section = d3.select("#findings").attr("hidden", null);
  const first = blindness ? [{ ...blindness, verdict: "undecided", frames: [] }] : [];
  for (const finding of [...first, ...findings.filter((one) => one.verdict !== "bounded")]) {
    const article = section.append("article").attr("class", finding.verdict);
    const title = article.append("h3");
    title.append("span").attr("class", "verdict").text(finding.title ?? finding.verdict);
    title.append("span").text(finding.summary);
    for (const [what, answer, remark] of finding.held ?? []) {
      const line = article.append("p").attr("class", "held");
      line.append("span").text(what);
      line.append("code").text(answer);
      line.append("span").text(remark);
    }
    for (const detail of finding.details) article.append("p").text(detail);
    const frames = article.append("div").attr("class", "frames");
    for (const [place, source, isSite] of finding.frames)
      for (const text of [place, source]) frames.append("span").attr("class", isSite ? "site" : "caller").text(text);
    for (const text of [finding.requests, finding.advice].filter(Boolean)) article.append("p").text(text);
  }
  if (assurance) section.append("p").attr("class", "assurance").text(assurance);
  const bounded = findings.filter((one) => one.verdict === "bounded");
  if (bounded.length) section.append("p").text("Not leaks:");
  section.append("ul").selectAll("li").data(bounded).join("li").text((one) => [one.summary, one.advice].filter(Boolean).join(". "));
  for (const note of notes) section.append("p").attr("class", "note").text(note);
}

function drawRequests(requests, showRequest) {
  const columns = [["ID"], ["Label"], ["Outcome"], ["PID", String],
    ["Took", (seconds) => (seconds === null ? "" : `${(seconds * 1000).toFixed(1)} ms`)], ["Left behind", formatSize]];
  const section = d3.select("#requests").attr("hidden", null);
  const rows = section.select("tbody").selectAll("tr").data(requests).join("tr");
  rows.append("td").append("button").text(([id]) => id).on("click", (_, [id]) => showRequest(id));
  columns.slice(1).forEach(([, format], at) =>
    rows.append("td").classed("number", Boolean(format)).text((cells) => (format ? format(cells[at + 1]) : cells[at + 1])));
  const heads = section.select("thead tr").selectAll("th").data(columns).join("th").classed("number", ([, format]) => format);
  function sortBy(column) {
    const at = columns.indexOf(column);
    const order = heads.nodes()[at].getAttribute("aria-sort") === "descending" ? "ascending" : "descending";
    heads.attr("aria-sort", (other) => (other === column ? order : null));
    rows.sort((a, b) => d3[order](a[at] ?? "", b[at] ?? ""));
  }
  heads.append("button").text(([name]) => name).on("click", (_, column) => sortBy(column));
  sortBy(columns.at(-1));
}

const data = JSON.parse(document.getElementById("data").textContent);
const classes = document.documentElement.classList;
classes.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
d3.select("#theme").on("click", () => classes.toggle("dark"));
d3.select("#heading").text(data.heading);
document.title = `leakblame: ${data.heading}`;
if (data.findings) drawFindings(data);
if (data.ledger) drawLedger(data.ledger);
if (data.gpus?.length) drawGpus(data.gpus);
const showRequest = drawFlame(data.flame);
if (data.holders?.samples.length) drawHolders(data.holders);
if (data.requests?.length) drawRequests(data.requests, showRequest);
