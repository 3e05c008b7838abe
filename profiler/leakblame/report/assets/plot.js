// The frame of a chart of bytes. It is drawn at its real width, so that its text stays the size of the page's.
// `scale` is d3's for the x axis, with its domain set. `describe` gives the lines that are shown for one of `places`.
function makePlot(parent, { title, scale, format, top, places, describe }) {
  const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [240, 68, 20, 18, 24];
  const width = parent.node().clientWidth;
  const unit = 1024 ** Math.max(Math.floor(Math.log2(Math.max(top, 1)) / 10), 0);
  const x = scale.range([LEFT, width - RIGHT]);
  const inUnits = d3.scaleLinear([0, (1.05 * Math.max(top, 1)) / unit], [HEIGHT - BOTTOM, TOP]);
  const y = (bytes) => inUnits(bytes / unit);
  const svg = parent.append("svg").attr("class", "plot").attr("width", width).attr("height", HEIGHT)
    .attr("tabindex", 0).attr("role", "img").attr("aria-label", `${title}. The arrow keys read it out.`);
  const layer = svg.append("g");
  svg.append("g").attr("class", "x-axis").attr("transform", `translate(0,${HEIGHT - BOTTOM})`)
    .call(d3.axisBottom(x).ticks(Math.max(width / 180, 2)).tickFormat(format));
  svg.append("g").attr("transform", `translate(${LEFT},0)`)
    .call(d3.axisLeft(inUnits).ticks(5).tickFormat((size) => formatSize(size * unit)));
  const cursor = svg.append("line").attr("class", "cursor").attr("y1", TOP).attr("y2", HEIGHT - BOTTOM);
  const readout = parent.append("p").attr("class", "readout").attr("role", "status");

  let current;
  function point(at) {
    current = Math.max(0, Math.min(at, places.length - 1));
    cursor.attr("x1", x(places[current])).attr("x2", x(places[current]));
    readout.selectAll("span").data(describe(current)).join("span").text((line) => line);
  }
  svg.on("pointermove pointerdown", (event) => point(d3.bisectCenter(places, x.invert(d3.pointer(event)[0]))));
  svg.on("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    point(current + move);
  });
  point(Infinity);

  let marks = 0;
  function mark(x1, y1, x2, y2, text, textY) {
    const isOnTheLeft = x1 < width / 2;
    svg.append("line").attr("class", "mark").attr("x1", x1).attr("y1", y1).attr("x2", x2).attr("y2", y2);
    if (text)
      svg.append("text").attr("class", "mark-name").attr("x", x1 + (isOnTheLeft ? 4 : -4)).attr("y", textY)
        .attr("text-anchor", isOnTheLeft ? "start" : "end").text(text);
  }
  return {
    x,
    y,
    layer,
    // Only the first few are named, each on a line of its own.
    markPlace: (place, text) => mark(x(place), 0, x(place), HEIGHT - BOTTOM, marks < 6 && text, 12 + 14 * marks++),
    // Its name goes below those of the marks.
    namePoint(left, top, text) {
      const isOnTheLeft = left < width / 2;
      svg.append("text").attr("class", "point-name").attr("x", left + (isOnTheLeft ? 10 : -10)).attr("y", Math.max(top - 3, 12 + 14 * Math.min(marks, 6)))
        .attr("text-anchor", isOnTheLeft ? "start" : "end").text(text);
    },
    markLevel: (bytes, text) => mark(LEFT, y(bytes), width - RIGHT, y(bytes), text, y(bytes) + 13),
  };
}

// A plot against the time of day, in the time zone that the findings use. `times` and `marks` are in seconds into the run,
// and so are the moments in `reach`, which the axis also covers.
function makeTimePlot(parent, { startedAt, offset, zone }, times, marks, { reach, ...options }) {
  const moment = (seconds) => new Date((startedAt + offset + seconds) * 1000);
  const [first, last] = d3.extent([...times, ...reach, ...marks.map(([time]) => time)]);
  const length = last - first;
  const pattern = length < 5 ? "%H:%M:%S.%L" : length < 600 ? "%H:%M:%S" : length < 86400 ? "%H:%M" : length < 6 * 86400 ? "%b %d %H:%M" : "%b %d";
  const plot = makePlot(parent, {
    ...options,
    scale: d3.scaleUtc([moment(first), moment(last)], []),
    format: d3.utcFormat(pattern),
    places: times.map(moment),
    describe: (at) => [`${d3.utcFormat("%Y-%m-%d %H:%M:%S")(moment(times[at]))} ${zone}`, ...options.describe(at)],
  });
  for (const [time, text] of marks) plot.markPlace(moment(time), text);
  return { ...plot, at: (seconds) => plot.x(moment(seconds)) };
}
