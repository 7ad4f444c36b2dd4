// Builds the list item of one line. User-provided text only ever becomes text nodes and titles.

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A tab separates two words that have no space between them.
function splitWords(text) {
  const parts = text ? text.split(/([ \t])/) : [];
  return parts.flatMap((word, index) => (index % 2 ? [] : { word, space: parts[index + 1] === " " ? " " : "" }));
}

// Return the indices of the words that overlap an occurrence of the folded `query`.
function findQueryWords(words, query) {
  const indices = new Set();
  if (!query) return indices;
  const foldedWords = words.map(({ word, space }) => foldText(word) + space);
  const wordIndexAt = foldedWords.flatMap((word, index) => Array(word.length).fill(index));
  const text = foldedWords.join("");
  for (let start = text.indexOf(query); start >= 0; start = text.indexOf(query, start + query.length)) {
    for (const index of wordIndexAt.slice(start, start + query.length)) indices.add(index);
  }
  return indices;
}

// Return the indices of the words that are part of an exact occurrence of `ngram`.
function findNgramWords(words, ngram) {
  const isStart = (start) => ngram.every((word, offset) => words[start + offset]?.word === word);
  return new Set([...words.keys()].filter(isStart).flatMap((start) => ngram.map((_, offset) => start + offset)));
}

// Return, for each of two texts, the indices of the words outside a longest common subsequence.
function diffWords(firstText, secondText) {
  const [first, second] = [firstText, secondText].map((text) => splitWords(text).map(({ word }) => word));
  const lengths = Array.from({ length: first.length + 1 }, () => new Uint16Array(second.length + 1));
  for (let i = first.length - 1; i >= 0; i--) {
    for (let j = second.length - 1; j >= 0; j--) {
      lengths[i][j] = first[i] === second[j] ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  const differences = [new Set(first.keys()), new Set(second.keys())];
  for (let i = 0, j = 0; i < first.length && j < second.length; ) {
    if (first[i] === second[j]) {
      differences[0].delete(i++);
      differences[1].delete(j++);
    } else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
  return differences;
}

// `annotateWord(index)` returns a word's `classes`, as an object of booleans, and its `title`.
function renderText(label, text, selection, annotateWord = () => ({})) {
  const words = splitWords(text);
  const queryWords = findQueryWords(words, selection.query || foldQuery(selection.name));
  const ngramWords = findNgramWords(words, selection.markedWords);
  const nodes = words.flatMap(({ word, space }, index) => {
    const { classes, title = "" } = annotateWord(index);
    const flags = Object.entries({ ...classes, "search-match": queryWords.has(index) || ngramWords.has(index) });
    const className = flags.flatMap(([name, isSet]) => (isSet ? name : [])).join(" ");
    return [className || title ? createElement("span", { className, title }, word) : word, space];
  });
  const content = createElement("span", { dir: "auto" }, ...(text ? nodes : [createElement("i", {}, "empty")]));
  return createElement("p", {}, createElement("b", {}, label), content);
}

function renderReference(line, output, selection) {
  const { group, categoryIndex } = selection;
  const reference = line.references[output.referenceIndex];
  const firstOutput = getOutput(line, group.systems[0]);
  const followsLadder = group.is_ladder && output.referenceIndex === 0;
  const label = line.references.length > 1 ? `Reference ${output.referenceIndex + 1}` : "Reference";
  return renderText(label, reference.text, selection, (index) => {
    const isInCategory = reference.categories[index].includes(categoryIndex);
    const isMissed = output.matchedMask[index] === "0";
    const wasMissed = followsLadder && firstOutput.referenceIndex === 0 && firstOutput.matchedMask[index] === "0";
    const categories = reference.categories[index].flatMap((i) => pageData.categories[i] ?? []);
    const details = categories.filter((category) => !category.isTotal).map((category) => category.title);
    const isExcluded = !reference.categories[index].length;
    if (isExcluded) details.push("not evaluated: the model's tokeniser cannot reproduce it");
    else if (followsLadder) {
      const stableRung = line.stableRungs[pageData.groups.indexOf(group)][index];
      details.push(`hardness: ${line.hardness[index].toFixed(2)}`, `stably correct from: ${stableRung}`);
    }
    const classes = {
      missed: isInCategory && isMissed,
      corrected: isInCategory && wasMissed && !isMissed,
      excluded: isExcluded,
      "in-category": isInCategory && categoryIndex > 0,
    };
    return { classes, title: details.join("\n") };
  });
}

function renderOutput(label, output, selection, differingWords = new Set()) {
  const unmatchedWords = output.unmatchedWords.filter((word) => word.includes(selection.categoryIndex, 1));
  const unmatchedIndices = new Set(unmatchedWords.map(([index]) => index));
  return renderText(label, output.text, selection, (index) => ({
    classes: { unmatched: unmatchedIndices.has(index), different: differingWords.has(index) },
  }));
}

function renderLine(line, lineNumber, selection) {
  const { system, comparedSystem, name, nameMisses } = selection;
  const output = getOutput(line, system);
  const item = createElement("li", { value: lineNumber });
  if (line.source) item.append(renderText("Source", line.source, selection));
  item.append(renderReference(line, output, selection));
  if (comparedSystem) {
    const comparedOutput = getOutput(line, comparedSystem);
    const differences = diffWords(output.text, comparedOutput.text);
    if (comparedOutput.referenceIndex !== output.referenceIndex) {
      item.append(renderReference(line, comparedOutput, selection));
    }
    const columns = [
      renderOutput(system, output, selection, differences[0]),
      renderOutput(comparedSystem, comparedOutput, selection, differences[1]),
    ];
    item.append(createElement("div", { className: "side-by-side" }, ...columns));
  } else {
    item.append(renderOutput("Output", output, selection));
  }
  if (nameMisses?.[lineNumber]?.includes(systemIndices.get(system))) {
    item.append(createElement("div", { className: "name-miss" }, `${system} misses “${name}” in this line.`));
  }
  return item;
}
