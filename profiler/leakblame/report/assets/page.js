// Fills the page. Data only ever goes in as text, never as markup.
const data = JSON.parse(byId("data").textContent);
const classes = document.documentElement.classList;
classes.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
d3.select("#theme").on("click", () => classes.toggle("dark"));
d3.select("#reset").on("click", () => state.reset());
d3.select("#heading").text(data.heading);
document.title = `leakblame: ${data.heading}`;
if (data.rise?.charts.length) drawRise(data.rise);
if (data.findings) drawFindings(data);
if (data.peaks?.each.length) drawPeaks(data.peaks);
if (data.ledger) drawLedger(data.ledger);
if (data.gpus?.length) drawGpus(data.gpus);
drawFlame(data.flame, data.peaks?.flame);
if (data.holders?.samples.length) drawHolders(data.holders);
if (data.requests?.rows.length) drawRequests(data.requests);
// A scroll bar may have come, now that the page is long.
state.tell(["width"]);
showWhatIsChosen();
