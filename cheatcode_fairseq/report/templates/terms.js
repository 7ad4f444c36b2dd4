// Turns the first occurrence of each glossary term in a section into a button that defines it.

const PROSE_SELECTOR = "p.quiet, p.introduction, #findings dd, .notes li, figcaption";
const definitionPopover = document.getElementById("definition");
const glossaryEntries = [...document.querySelectorAll("#glossary dl > div")].map((element) => ({
  element,
  pattern: new RegExp(`(?<![\\p{L}\\d-])(?:${element.dataset.pattern})(?![\\p{L}\\d-])`, "iu"),
}));

// Return whether a text node of `paragraph` contains the term.
function markTerm(paragraph, entry) {
  const textNode = [...paragraph.childNodes].find((n) => n.nodeType === Node.TEXT_NODE && entry.pattern.test(n.data));
  if (!textNode) return false;
  const match = entry.pattern.exec(textNode.data);
  const termNode = textNode.splitText(match.index);
  // Adjacent punctuation joins the button in one span, so that a line cannot break between them.
  const [punctuation] = termNode.data.slice(match[0].length).match(/^(?:'s|\p{P})*/u);
  termNode.splitText(match[0].length + punctuation.length);
  const [term, definition] = [...entry.element.children].map((child) => child.textContent);
  const button = createElement("button", { type: "button", className: "term", title: definition }, match[0]);
  button.popoverTargetElement = definitionPopover;
  button.addEventListener("click", () => {
    definitionPopover.hidePopover(); // so that the click reopens it, anchored to this button
    definitionPopover.replaceChildren(createElement("b", {}, term), `: ${definition}`);
  });
  termNode.replaceWith(createElement("span", { className: "no-wrap" }, button, punctuation));
  return true;
}

for (const entry of glossaryEntries) {
  const explainedScopes = new Set(); // sections and tab panels
  for (const paragraph of document.querySelectorAll(`main :is(${PROSE_SELECTOR})`)) {
    const scopes = [paragraph.closest(".tab, section"), paragraph.closest("section")];
    if (scopes.some((scope) => explainedScopes.has(scope))) continue;
    if (markTerm(paragraph, entry)) explainedScopes.add(scopes[0]);
  }
  entry.element.hidden = !explainedScopes.size;
}
