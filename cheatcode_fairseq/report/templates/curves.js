// Makes the curves of matplotlib's SVG figures open their sentences.

// matplotlib draws a curve as a path, or as markers only if it has no line style.
function getCurvePoints(curve) {
  const path = curve.querySelector(":scope > path");
  if (path) return [...path.getAttribute("d").matchAll(/[ML] (\S+) (\S+)/g)].map(([, x, y]) => [+x, +y]);
  return [...curve.querySelectorAll("use")].map((marker) => [marker.x.baseVal.value, marker.y.baseVal.value]);
}

function enableCurve(curve, label, links) {
  const points = getCurvePoints(curve);
  const isConnected = curve.querySelector(":scope > path") && points.length > 1;
  const segments = points.map(([x, y], i) => (isConnected ? `${i ? "L" : "M"} ${x} ${y}` : `M ${x - 3} ${y} h 6`));
  const [title, hitArea] = ["title", "path"].map((tag) => document.createElementNS(curve.namespaceURI, tag));
  title.textContent = label;
  hitArea.classList.add("hit-area");
  hitArea.setAttribute("d", segments.join(" "));
  curve.append(title, hitArea);
  curve.classList.add("curve");
  Object.assign(curve, { tabIndex: 0, role: "link", ariaLabel: `Sentences for ${label}` });
  curve.addEventListener("click", (event) => {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(curve.getScreenCTM().inverse());
    const distances = points.map(([x, y]) => Math.hypot(x - pointer.x, y - pointer.y));
    openSentenceLink(links[distances.indexOf(Math.min(...distances))]);
  });
  curve.addEventListener("keydown", ({ key }) => key === "Enter" && openSentenceLink(links[0]));
}

for (const figure of document.querySelectorAll("figure[data-curves]")) {
  for (const [id, { label, links }] of Object.entries(JSON.parse(figure.dataset.curves))) {
    const curve = document.getElementById(id);
    if (curve && links.length) enableCurve(curve, label, links);
  }
}
