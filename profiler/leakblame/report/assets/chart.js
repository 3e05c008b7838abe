// One flame graph in an element, for mouse and keyboard. A box is {name, owner, source, value, children}.
function makeChart(element, detail) {
  const HUES = { user: 14, library: 42, standard: 58, native: 200, holder: 150 };
  let chart, chosen, total;

  // Boxes too thin to see would cost more than all the rest.
  function prune(box) {
    box.children = box.children.filter((child) => child.value > total / 20000);
    box.children.forEach(prune);
    return box;
  }

  const describe = ({ data }) =>
    `${data.name}: ${formatSize(data.value)}, ${((100 * data.value) / total).toFixed(1)}%\n${data.source || ""}`;
  const tell = (text) => (detail.textContent = text);

  function colour(box) {
    if (box.highlight) return "#e879f9";
    const hue = HUES[box.data.owner];
    return `hsl(${hue ?? 0}, ${hue ? 85 : 0}%, ${68 + (box.data.name.length % 12)}%)`;
  }

  function show(root) {
    total = root.value;
    element.replaceChildren();
    tell(total ? `${formatSize(total)}. Click a frame to zoom, or use the arrow keys and Enter.` : "Nothing passes these filters.");
    if (!total) return;
    chart = flamegraph.default()
      .width(element.clientWidth).cellHeight(19).minFrameSize(1.5).inverted(true).resetHeightOnZoom(true)
      .transitionDuration(0)
      .sort((a, b) => b.data.value - a.data.value)
      .setLabelHandler(describe)
      .setDetailsHandler((text) => text && tell(text))
      .setColorMapper(colour)
      .setSearchMatch((box, term) => box.data.name.toLowerCase().includes(term.toLowerCase()))
      .setSearchHandler((found, bytes) => found.length && tell(`${formatSize(bytes)} match the search.`));
    d3.select(element).datum(prune(root)).call(chart);
    chosen = d3.select(element).select("g.frame").datum().ancestors().at(-1);
  }

  element.addEventListener("keydown", (event) => {
    if (!total) return;
    const siblings = chosen.parent?.children ?? [chosen];
    const moves = {
      ArrowDown: () => chosen.children?.[0],
      ArrowUp: () => chosen.parent,
      ArrowLeft: () => siblings[siblings.indexOf(chosen) - 1],
      ArrowRight: () => siblings[siblings.indexOf(chosen) + 1],
      Enter: () => void chart.zoomTo(chosen),
      Escape: () => void chart.resetZoom(),
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    chosen = moves[event.key]() ?? chosen;
    d3.select(element).selectAll("g.frame").classed("chosen", (box) => box === chosen);
    element.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
    tell(describe(chosen));
  });

  return {
    show,
    search: (term) => total && (term ? chart.search(term) : chart.clear()),
    resetZoom: () => total && chart.resetZoom(),
  };
}

// A tree of boxes from [path, bytes] pairs. `boxFor` gives the name, owner and source of one of a path's keys.
function sumPaths(paths, boxFor) {
  const root = { name: "all", value: 0, children: [], byKey: new Map() };
  for (const [path, bytes] of paths) {
    let box = root;
    box.value += bytes;
    for (const key of path) {
      if (!box.byKey.has(key)) {
        box.byKey.set(key, { ...boxFor(key), value: 0, children: [], byKey: new Map() });
        box.children.push(box.byKey.get(key));
      }
      box = box.byKey.get(key);
      box.value += bytes;
    }
  }
  return root;
}
