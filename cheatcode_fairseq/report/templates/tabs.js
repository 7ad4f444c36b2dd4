// Tabs: a `.tabs` radio group, whose n-th input shows the n-th sibling `.tab` panel.

function getTabParts(section) {
  const [inputs, panels] = [".tabs input", ".tab"].map((selector) => [...section.querySelectorAll(selector)]);
  return { key: `tab.${section.id}`, inputs, panels };
}

// Return the view parameters that select the tab which contains `element`.
function findTabParameters(element) {
  const panel = element?.closest(".tab");
  if (!panel) return {};
  const { key, inputs, panels } = getTabParts(panel.parentElement);
  const index = panels.indexOf(panel);
  return { [key]: index ? inputs[index].value : "" };
}

for (const tabBar of document.querySelectorAll(".tabs")) {
  const section = tabBar.parentElement;
  const { key, inputs, panels } = getTabParts(section);
  tabBar.addEventListener("change", ({ target }) => updateView(section.id, { [key]: target.value }));
  addViewRenderer([key], () => {
    const selectedIndex = Math.max(0, inputs.findIndex((input) => input.value === getViewParameter(key)));
    inputs.forEach((input, index) => (input.checked = index === selectedIndex));
    panels.forEach((panel, index) => (panel.hidden = index !== selectedIndex));
  });
}
