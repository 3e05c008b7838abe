// The findings. Choosing one shows its curve, and narrows the graphs and the requests to it.
function chooseFinding(place) {
  state.go({ ...NOTHING_CHOSEN, finding: place === null ? "" : place + 1 });
}

function drawFindings({ findings, peaks, whole, rest, notLeaks, footprint, blindness, assurance, notes }) {
  const section = d3.select("#findings").attr("hidden", null);

  function addChooser(parent, place) {
    const choose = () => chooseFinding(state.finding === place ? null : place);
    return parent.append("button").attr("class", "choose").datum(place).on("click", choose);
  }

  function addArticle(finding, place, addButton = place === null ? (heading) => heading : addChooser) {
    const article = section.append("article").attr("class", finding.verdict);
    const title = addButton(article.append("h3"), place);
    title.append("span").attr("class", "verdict").attr("data-number", place === null ? null : whole.indexOf(place) + 1).text(finding.title);
    title.append("span").text(finding.summary);
    if (finding.share) article.append("p").text(finding.share);
    for (const [what, answer, remark] of finding.held ?? []) {
      const line = article.append("p").attr("class", "held");
      line.append("span").text(what);
      line.append("code").text(answer);
      line.append("span").text(remark);
    }
    for (const detail of finding.details) article.append("p").text(detail);
    article.append("div").attr("class", "curve").datum(place);
    const frames = article.append("div").attr("class", "frames");
    for (const [where, source, isSite] of finding.frames ?? [])
      for (const text of [where, source]) frames.append("span").attr("class", isSite ? "site" : "caller").text(text);
    for (const text of [finding.named, finding.advice].filter(Boolean)) article.append("p").text(text);
    if (Number.isInteger(finding.peak))
      article.append("button").attr("class", "to-peak").text("Show what was live then").on("click", () => choosePeak(finding.peak));
  }

  function addPeaks() {
    for (const place of peaks.whole) {
      const peak = peaks.each[place];
      addArticle({ ...peak, verdict: "peak", title: "PEAK", share: peak.where }, null, (heading) => addPeakChooser(heading, place));
    }
  }

  function drawCurve(parent, { unit, points, onset, replica }) {
    const progress = (value) => `${unit === "requests" ? formatCount(value) : value.toFixed(1)} ${unit}`;
    const plot = makePlot(parent, {
      title: `What it held, against ${unit}`,
      scale: d3.scaleLinear([0, points.at(-1)[0]], []),
      format: (value) => `${d3.format("~s")(value)}${unit === "seconds" ? " s" : ""}`,
      top: d3.max(points, (point) => point[1]),
      places: points.map((point) => point[0]),
      describe: (at) => [`After ${progress(points[at][0])}: ${formatSize(points[at][1])}${replica ? `, in ${replica}` : ""}`],
    });
    plot.layer.append("path").attr("class", "line").attr("d", d3.line(([at]) => plot.x(at), ([, size]) => plot.y(size))(points));
    if (onset !== null) plot.markPlace(onset, "began here");
  }

  if (blindness) addArticle({ ...blindness, verdict: "undecided" }, null);
  if (peaks.comeFirst) addPeaks();
  for (const place of whole) addArticle(findings[place], place);
  if (rest) section.append("p").text(rest);
  if (!peaks.comeFirst) addPeaks();
  if (assurance) section.append("p").attr("class", "assurance").text(assurance);
  if (notLeaks.length) section.append("p").text("Not leaks:");
  const list = section.append("ul");
  for (const place of notLeaks) {
    const [item, finding] = [list.append("li"), findings[place]];
    (finding.curve ? addChooser(item, place) : item.append("span")).text([finding.summary, finding.advice].filter(Boolean).join(". "));
    item.append("div").attr("class", "curve").datum(place);
  }
  if (footprint.length) section.append("p").text("The largest holders:");
  for (const [size, name, remark] of footprint) {
    const line = section.append("p").attr("class", "held footprint");
    line.append("span").text(size);
    line.append("code").text(name);
    line.append("span").text(remark);
  }
  for (const note of notes) section.append("p").attr("class", "note").text(note);

  state.watch(["finding", "peak", "width"], () => {
    const chosen = findings[state.finding];
    section.selectAll(".choose:not(.of-peak)").attr("aria-pressed", (place) => place === state.finding);
    section.selectAll(".curve").each(function (place) {
      this.replaceChildren();
      if (chosen?.curve && place === state.finding) drawCurve(d3.select(this), chosen.curve);
    });
    d3.selectAll(".narrowed").text(chosen ? `Only: ${chosen.summary}` : "");
  });
}
