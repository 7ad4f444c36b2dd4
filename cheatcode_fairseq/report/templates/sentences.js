// The sentence view: its controls write view parameters, and `renderSentenceView` reads them.

const INITIAL_LINE_COUNT = 25;
const LINE_COUNT_STEP = 100;
// docs/report.md describes each parameter.
const SENTENCE_KEYS = ["group", "system", "compare", "category", "subset", "search", "mark", "name", "term", "line", "all", "ranked", "limit"];
const NO_LINKED_LINES = { name: "", term: "", line: "", mark: "" };
const NO_FILTERS = { ...NO_LINKED_LINES, category: "", subset: "", all: "1" };
const controlForm = document.getElementById("controls");
const controls = controlForm.elements;
let sentenceData;

// Resolve the view parameters. An unknown value, as in another report's URL, gives the default.
function getSentenceSelection() {
  const { groups, categories } = pageData;
  const getSystem = (key) => (systemIndices.has(getViewParameter(key)) ? getViewParameter(key) : "");
  const candidates = groups.filter((group) => !getSystem("system") || group.systems.includes(getSystem("system")));
  const group = candidates.find(({ name }) => name === getViewParameter("group")) ?? candidates[0];
  const system = getSystem("system") || group.systems[0];
  // A glossary term is displayed like a name.
  const phrase = sentenceData?.names.get(getViewParameter("name")) ?? sentenceData?.terms.get(getViewParameter("term"));
  return {
    group,
    system,
    comparedSystem: getSystem("compare"),
    rankingSystem: getSystem("ranked") || system,
    categoryIndex: Math.max(0, categories.findIndex(({ id }) => id === getViewParameter("category"))),
    query: foldQuery(getViewParameter("search")),
    markedWords: getViewParameter("mark").split(" ").filter(Boolean),
    subset: pageData.subsets.find(({ id }) => id === getViewParameter("subset")),
    name: phrase?.text ?? "",
    nameMisses: phrase?.misses,
    lineNumbers: getViewParameter("line").split(",").map(Number).filter(Boolean),
    errorsOnly: !getViewParameter("all"),
    limit: Math.max(INITIAL_LINE_COUNT, Number(getViewParameter("limit")) || 0),
  };
}

function formatSystem(system) {
  return `${system} (BLEU ${pageData.systems[systemIndices.get(system)].bleu.toFixed(1)})`;
}

function renderControls({ group, system, comparedSystem, categoryIndex, errorsOnly, name, lineNumbers, subset }) {
  if (controls.system.dataset.group !== group.name) {
    controls.system.dataset.group = group.name;
    controls.system.replaceChildren(...group.systems.map((rung) => new Option(formatSystem(rung), rung)));
  }
  controls.group.value = group.name;
  controls.system.value = system;
  controls.rung.max = group.systems.length - 1;
  controls.rung.value = group.systems.indexOf(system);
  controls.rung.ariaValueText = formatSystem(system);
  controls.compare.value = comparedSystem;
  controls.category.value = pageData.categories[categoryIndex].id;
  controls.subset.value = subset?.id ?? "";
  controls.errors.disabled = Boolean(name || lineNumbers.length);
  controls.errors.checked = errorsOnly && !controls.errors.disabled;
  setInputValue(controls.search, getViewParameter("search"));
  document.getElementById("difference-legend").hidden = !comparedSystem;
}

function describeSelection(selection, lineCount, excludedCount) {
  const { query, name, lineNumbers, markedWords, subset, categoryIndex, errorsOnly, rankingSystem } = selection;
  const category = categoryIndex ? pageData.categories[categoryIndex].title : "";
  const conditions = [];
  if (query) conditions.push(`matching “${getViewParameter("search").trim()}”`);
  if (subset) conditions.push(`in “${subset.title}”`);
  const relation = selection.comparedSystem ? "where the outputs differ on" : "with";
  if (lineNumbers.length && markedWords.length) conditions.push(`${relation} “${markedWords.join(" ")}”`);
  else if (lineNumbers.length) conditions.push(`numbered ${lineNumbers.join(", ")}`);
  else if (name) conditions.push(`with “${name}”`);
  else if (errorsOnly) conditions.push(category ? `with errors in “${category}”` : "with errors");
  else if (category) conditions.push(`with “${category}”`);
  const subject = [lineCount ? formatCount(lineCount, "line") : "No lines", ...conditions].join(" ");
  const order = name ? `, those where ${rankingSystem} misses it first` : `, those with the most errors at ${rankingSystem} first`;
  const excluded = query && excludedCount ? ` The filters hide ${formatCount(excludedCount, "matching line")}.` : "";
  return `${subject}${lineCount > 1 ? order : ""}.${excluded}`;
}

function renderSentenceView() {
  const selection = getSentenceSelection();
  renderControls(selection);
  if (!sentenceData) return;
  const { lineNumbers, excludedCount } = selectLines(sentenceData.lines, selection);
  const items = lineNumbers.slice(0, selection.limit).map((n) => renderLine(sentenceData.lines[n - 1], n, selection));
  document.getElementById("lines").replaceChildren(...items);
  document.getElementById("status").textContent = describeSelection(selection, lineNumbers.length, excludedCount);
  document.getElementById("clear-filters").hidden = !excludedCount;
  document.getElementById("rerank").hidden = selection.rankingSystem === selection.system;
  document.getElementById("more").hidden = items.length === lineNumbers.length;
}

// `link` is a SentenceLink of views.py.
function openSentenceLink(link) {
  navigateTo("sentences", { ...Object.fromEntries(SENTENCE_KEYS.map((key) => [key, ""])), ...link });
  focusElement(controls.rung);
}

// Return the view parameters that an input event on `control` changes.
function getControlChanges(control) {
  const { group, rankingSystem, query } = getSentenceSelection();
  const reset = { ranked: "", limit: "" };
  switch (control.name) {
    case "group":
      return { ...reset, group: control.value, system: "" };
    case "system":
      return { ...reset, group: group.name, system: control.value };
    case "rung": // the same lines stay listed, so that the reader can follow them up the ladder
      return { group: group.name, system: group.systems[control.value], ranked: rankingSystem };
    case "compare":
      return { compare: control.value };
    case "category":
      return { ...reset, ...NO_LINKED_LINES, category: control.value };
    case "subset":
      return { ...reset, ...NO_LINKED_LINES, subset: control.value };
    case "errors":
      return { ...reset, all: control.checked ? "" : "1" };
    case "search": // a new search covers all lines
      return { ...reset, ...(query ? {} : NO_FILTERS), search: control.value };
  }
}

function addButtonAction(id, getChanges) {
  document.getElementById(id).addEventListener("click", () => updateView("sentences", getChanges()));
}

for (const { name } of pageData.groups) controls.group.add(new Option(name, name));
for (const { name } of pageData.systems) controls.compare.add(new Option(name, name));
for (const { id, title } of pageData.subsets) controls.subset.add(new Option(title, id));
for (const { id, title, inReference } of pageData.categories) {
  if (inReference) controls.category.add(new Option(title, id));
}
controlForm.addEventListener("submit", (event) => event.preventDefault());
controlForm.addEventListener("input", ({ target }) => updateView("sentences", getControlChanges(target)));
addEventListener("openlink", ({ detail }) => openSentenceLink(detail));
addButtonAction("more", () => ({ limit: getSentenceSelection().limit + LINE_COUNT_STEP }));
addButtonAction("clear-filters", () => NO_FILTERS);
addButtonAction("rerank", () => ({ ranked: "" }));
addViewRenderer(SENTENCE_KEYS, renderSentenceView);

loadSentenceData().then((data) => {
  sentenceData = data;
  renderSentenceView();
  // After a reload, the saved scroll position may be in the list, which has only now been drawn.
  if (entryViewport && getViewTarget()?.id === "sentences") restoreViewport();
  document.body.dataset.ready = performance.now();
});
