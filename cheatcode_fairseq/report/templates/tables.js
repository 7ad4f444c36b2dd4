// Tables: sorting, filtering and keyboard navigation. Each table is one stop for the Tab key.

const ARROW_OFFSETS = { ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] };
const collator = new Intl.Collator("en", { numeric: true });

// Empty cells sort last for either `sign`.
function compareCells(first, second, sign) {
  if (!first.textContent || !second.textContent) return !first.textContent - !second.textContent;
  if (first.dataset.value && second.dataset.value) return sign * (first.dataset.value - second.dataset.value);
  return sign * collator.compare(first.textContent, second.textContent);
}

// `sortColumn` is a column number from 1, negative for descending order, or 0 for no sorting.
function sortTable(table, originalRows, sortColumn) {
  const headings = [...table.rows[0].cells];
  const [index, sign] = [Math.abs(sortColumn) - 1, Math.sign(sortColumn)];
  if (!headings[index] && !headings.some((heading) => heading.ariaSort)) return;
  const order = sign > 0 ? "ascending" : "descending";
  headings.forEach((heading, i) => (heading.ariaSort = i === index ? order : null));
  const compareRows = (a, b) => (headings[index] ? compareCells(a.cells[index], b.cells[index], sign) : 0);
  table.tBodies[0].append(...originalRows.toSorted(compareRows));
}

function filterTable(container, rows, query) {
  const foldedQuery = foldQuery(query);
  const isMatch = (row) => [...row.cells].some((cell) => foldText(cell.textContent).includes(foldedQuery));
  for (const row of rows) row.hidden = Boolean(foldedQuery) && !isMatch(row);
  const matchCount = rows.filter((row) => !row.hidden).length;
  const message = matchCount ? `${matchCount} of ${formatCount(rows.length, "row")}.` : `No row matches “${query}”.`;
  container.querySelector(".filter-status").textContent = foldedQuery && message;
}

function findAdjacentCell(cell, key) {
  const visibleRows = [...cell.closest("table").rows].filter((row) => !row.hidden);
  const [rowOffset, columnOffset] = ARROW_OFFSETS[key];
  return visibleRows[visibleRows.indexOf(cell.parentElement) + rowOffset]?.cells[cell.cellIndex + columnOffset];
}

// Scroll `cell` clear of the sticky header row and the sticky first column.
function revealCell(cell) {
  const corner = cell.closest("table").rows[0].cells[0];
  const { width, height } = corner.getBoundingClientRect();
  cell.closest(".scroll").style.scrollPadding = `${height}px 0 0 ${width}px`;
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
}

for (const container of document.querySelectorAll(".table")) {
  const table = container.querySelector("table");
  const filterInput = container.querySelector("input");
  const [sortKey, filterKey] = ["sort", "filter"].map((prefix) => `${prefix}.${container.dataset.name}`);
  const originalRows = [...table.tBodies[0].rows];
  const getSortColumn = () => Number(getViewParameter(sortKey));

  // A cell with `data-link` is handled by the `openlink` listener of the sentence view.
  const activateCell = (cell) => {
    focusElement(cell);
    if (cell.tagName === "TH") {
      const column = cell.cellIndex + 1;
      updateView(container.id, { [sortKey]: getSortColumn() === column ? -column : column });
    } else if (cell.dataset.link) {
      dispatchEvent(new CustomEvent("openlink", { detail: JSON.parse(cell.dataset.link) }));
    }
  };

  table.addEventListener("focusin", ({ target }) => (container.querySelector(".detail").textContent = target.title));
  table.addEventListener("click", ({ target }) => target.matches("td, th") && activateCell(target));
  table.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      activateCell(event.target);
    } else if (event.key in ARROW_OFFSETS) {
      event.preventDefault();
      const cell = findAdjacentCell(event.target, event.key) ?? event.target;
      focusElement(cell);
      revealCell(cell);
    }
  });
  filterInput.addEventListener("input", () => updateView(container.id, { [filterKey]: filterInput.value }));
  addViewRenderer([sortKey], () => sortTable(table, originalRows, getSortColumn()));
  addViewRenderer([filterKey], () => {
    setInputValue(filterInput, getViewParameter(filterKey));
    filterTable(container, originalRows, filterInput.value);
  });
}
