// One flame graph in an element, for mouse and keyboard. A box is {name, owner, source, value, children}.
// `zoomName` is the key in the page's state that holds the path to the zoomed box, as child indices joined by dots.
function makeChart(element, detail, zoomName) {
  const HUES = { user: 14, library: 42, standard: 58, native: 200, holder: 150 };
  const THINNEST = 1.5;
  let chart, tree, root, zoomed, chosen, term = "";

  const describe = ({ data }) =>
    `${data.name}: ${formatSize(data.value)}, ${((100 * data.value) / tree.value).toFixed(1)}%\n${data.source || ""}`;
  const tell = (text) => (detail.textContent = text);
  const matches = (box) => term && box !== tree && box.name.toLowerCase().includes(term);
  const matchingBytes = (box) => (matches(box) ? box.value : d3.sum(box.byKey.values(), matchingBytes));

  // Drops the boxes that are too thin to see, which would take longer to draw than all the others.
  function prune(box) {
    box.children = [...box.byKey.values()].filter((child) => child.value > tree.value / 20000).map(prune);
    return box;
  }

  function colour(box) {
    if (matches(box.data)) return "#e879f9";
    const hue = HUES[box.data.owner];
    return `hsl(${hue ?? 0}, ${hue ? 85 : 0}%, ${68 + (box.data.name.length % 12)}%)`;
  }

  function summary() {
    const found = matchingBytes(tree);
    if (term) return found ? `${formatSize(found)} match the search.` : "Nothing matches the search.";
    return `${formatSize(tree.value)}. Click a frame to zoom, or use the arrow keys and Enter.`;
  }

  function noteZoom(box) {
    chosen = zoomed = box;
    const way = box.ancestors().reverse().slice(1).map((one) => one.parent.children.indexOf(one)).join(".");
    if (way !== state.get(zoomName)) state.set({ [zoomName]: way });
  }

  function zoomAsTheStateSays() {
    if (!root) return;
    const indices = state.get(zoomName).split(".").filter(Boolean);
    const wanted = indices.reduce((box, at) => box.children?.[Number(at)] ?? box, root);
    if (wanted !== zoomed) chart.zoomTo(wanted);
  }

  function show(whole, search, whenEmpty) {
    [tree, term, root] = [whole, search.toLowerCase(), null];
    element.replaceChildren();
    if (!tree.value) return tell(whenEmpty);
    chart = flamegraph.default()
      .width(element.clientWidth).cellHeight(19).minFrameSize(THINNEST).inverted(true).resetHeightOnZoom(true)
      .transitionDuration(0)
      .sort((a, b) => b.data.value - a.data.value)
      .setLabelHandler(describe)
      .setDetailsHandler((text) => text && tell(text))
      .setColorMapper(colour)
      .onClick(noteZoom);
    d3.select(element).datum(prune(tree)).call(chart);
    chosen = zoomed = root = d3.select(element).select("g.frame").datum().ancestors().at(-1);
    zoomAsTheStateSays();
    tell(summary());
  }

  // A zoom hides all but the boxes above it and those below it that are wide enough.
  function isVisible(box) {
    const isWide = (box.data.value / zoomed.data.value) * element.clientWidth > THINNEST;
    return zoomed.ancestors().includes(box) || (box.ancestors().includes(zoomed) && isWide);
  }

  element.addEventListener("keydown", (event) => {
    if (!root) return;
    const siblings = (chosen.parent?.children ?? [chosen]).filter(isVisible);
    const moves = {
      ArrowDown: () => chosen.children?.find(isVisible),
      ArrowUp: () => chosen.parent,
      ArrowLeft: () => siblings[siblings.indexOf(chosen) - 1],
      ArrowRight: () => siblings[siblings.indexOf(chosen) + 1],
      Enter: () => void chart.zoomTo(chosen),
      Escape: () => void chart.zoomTo(root),
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    chosen = moves[event.key]() ?? chosen;
    d3.select(element).selectAll("g.frame").classed("chosen", (box) => box === chosen);
    element.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
    tell(describe(chosen));
  });
  state.watch([zoomName], zoomAsTheStateSays);
  return show;
}

// A tree of boxes from [path, bytes] pairs. `boxFor` gives the name, owner and source of one of a path's keys.
function sumPaths(paths, boxFor) {
  const root = { name: "all", value: 0, byKey: new Map() };
  for (const [path, bytes] of paths) {
    let box = root;
    box.value += bytes;
    for (const key of path) {
      if (!box.byKey.has(key)) box.byKey.set(key, { ...boxFor(key), value: 0, byKey: new Map() });
      box = box.byKey.get(key);
      box.value += bytes;
    }
  }
  return root;
}
