// All view state is in the URL fragment, `#TARGET?KEY=VALUE&...`, where TARGET is an element id.
// Only this file accesses `location` and `history`. Event handlers call `updateView` or
// `navigateTo`, and renderers draw whatever `getViewParameter` returns.

const MIN_HISTORY_INTERVAL_MS = 150; // Safari throws after 100 history updates in 10 seconds
const pageSections = [...document.querySelectorAll("main > section")];
const viewRenderers = [];
let view = parseFragment(location.hash);
let entryViewport = history.state; // the scroll position and focus to restore, or null
let lastSaveTime = -Infinity;
let saveTimer;

function parseFragment(fragment) {
  const [, target, query] = fragment.match(/^#?([^?]*)\??(.*)$/s);
  // Unlike decodeURIComponent, URLSearchParams accepts a truncated escape sequence.
  return { target: new URLSearchParams(`id=${target}`).get("id"), parameters: new URLSearchParams(query) };
}

function formatFragment() {
  const query = String(view.parameters).replaceAll("%3A", ":");
  return `#${encodeURIComponent(view.target)}${query && "?"}${query}`;
}

function getViewParameter(key) {
  return view.parameters.get(key) ?? "";
}

function getViewTarget() {
  return document.getElementById(view.target);
}

// Call `render` now, and whenever the value of one of `keys` changes.
function addViewRenderer(keys, render) {
  let renderedValues;
  const renderIfChanged = () => {
    const values = JSON.stringify(keys.map(getViewParameter));
    if (values === renderedValues) return;
    renderedValues = values;
    render();
  };
  viewRenderers.push(renderIfChanged);
  renderIfChanged();
}

// Set `changes`, in which an empty value removes a parameter, and select the tab of `target`.
function applyChanges(target, changes) {
  view.target = target;
  for (const [key, value] of Object.entries({ ...findTabParameters(getViewTarget()), ...changes })) {
    if (value) view.parameters.set(key, value);
    else view.parameters.delete(key);
  }
  for (const render of viewRenderers) render();
}

// Modify the current history entry.
function updateView(target, changes) {
  applyChanges(target, changes);
  scheduleSave();
}

// Add a history entry, and scroll to `target`.
function navigateTo(target, changes = {}) {
  saveHistoryEntry();
  entryViewport = null;
  applyChanges(target, changes);
  history.pushState(null, "", formatFragment());
  restoreViewport();
}

function scheduleSave() {
  clearTimeout(saveTimer);
  const delay = lastSaveTime + MIN_HISTORY_INTERVAL_MS - performance.now();
  if (delay > 0) saveTimer = setTimeout(saveHistoryEntry, delay);
  else saveHistoryEntry();
}

function saveHistoryEntry() {
  clearTimeout(saveTimer);
  lastSaveTime = performance.now();
  const scroller = document.activeElement.closest(".scroll");
  const viewport = {
    scrollY,
    focusPath: getElementPath(document.activeElement),
    tableScroll: scroller && [scroller.scrollLeft, scroller.scrollTop],
  };
  history.replaceState(viewport, "", formatFragment());
}

// Return the id of the nearest ancestor that has one, followed by child indices from there.
function getElementPath(element) {
  if (element.id || !element.parentElement) return [element.id];
  return [...getElementPath(element.parentElement), [...element.parentElement.children].indexOf(element)];
}

function focusElement(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Restore the history entry's scroll position and focus or, for a new entry, show its target.
function restoreViewport() {
  applyChanges(view.target, {});
  if (entryViewport) {
    const [id, ...childIndices] = entryViewport.focusPath;
    const element = childIndices.reduce((parent, index) => parent?.children[index], document.getElementById(id));
    if (element) focusElement(element);
    if (entryViewport.tableScroll) element?.closest(".scroll")?.scrollTo(...entryViewport.tableScroll);
    scrollTo(0, entryViewport.scrollY);
  } else if (getViewTarget()) {
    focusElement(getViewTarget());
    getViewTarget().scrollIntoView();
  } else {
    scrollTo(0, 0);
  }
}

function trackVisibleSection() {
  const section = pageSections.findLast((s) => s.getBoundingClientRect().top < innerHeight / 3) ?? pageSections[0];
  for (const link of document.querySelectorAll("nav a")) {
    const isCurrent = link.hash === `#${section.id}`;
    if (isCurrent && !link.ariaCurrent) link.parentElement.scrollLeft = link.offsetLeft - innerWidth / 3;
    link.ariaCurrent = isCurrent ? "location" : null;
  }
  const bounds = getViewTarget()?.getBoundingClientRect();
  if (!bounds || bounds.bottom <= 0 || bounds.top >= innerHeight) view.target = section.id;
  scheduleSave();
}

history.scrollRestoration = "manual";
addEventListener("scroll", trackVisibleSection, { passive: true });
addEventListener("popstate", ({ state }) => {
  clearTimeout(saveTimer);
  view = parseFragment(location.hash);
  entryViewport = state;
  restoreViewport();
});
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigateTo(parseFragment(link.hash).target);
});
// A focused slider consumes the browser's shortcuts for Back and Forward.
addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction || !(event.altKey || event.metaKey) || event.target.type !== "range") return;
  event.preventDefault();
  saveHistoryEntry();
  history.go(direction);
});
