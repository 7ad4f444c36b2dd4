// The data of the sentence view, and the selection of lines from it. It does not draw.

const pageData = JSON.parse(document.getElementById("page-data").textContent);
const systemIndices = new Map(pageData.systems.map((system, index) => [system.name, index]));
const foldedTexts = new Map();
let dataRecords; // unparsed JSON strings

// The format is that of `encode_sentence_data` in sentence_data.py.
async function loadSentenceData() {
  const binary = atob(document.getElementById("sentence-data").textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  dataRecords = (await new Response(stream).text()).split("\n");
  const { lines, names, terms, subsets } = JSON.parse(dataRecords[0]);
  return { lines, names: new Map(names), terms: new Map(terms), subsets: new Map(subsets) };
}

function getOutput(line, system) {
  const record = dataRecords[line.firstOutputRecord + line.outputIndices[systemIndices.get(system)]];
  const [text, referenceIndex, matchedMask, unmatchedWords] = JSON.parse(record);
  return { text, referenceIndex, matchedMask, unmatchedWords };
}

// Count the line's reference words and unmatched output words in the category, and its errors.
function countWords(line, system, categoryIndex) {
  const output = getOutput(line, system);
  let errorCount = output.unmatchedWords.filter((word) => word.includes(categoryIndex, 1)).length;
  let wordCount = errorCount;
  line.references[output.referenceIndex].categories.forEach((categoryIndices, index) => {
    if (!categoryIndices.includes(categoryIndex)) return;
    wordCount += 1;
    errorCount += output.matchedMask[index] === "0";
  });
  return { wordCount, errorCount };
}

function containsQuery(line, systems, query) {
  const texts = [line.source, ...line.references.map((r) => r.text), ...systems.map((s) => getOutput(line, s).text)];
  return texts.some((text) => {
    if (!foldedTexts.has(text)) foldedTexts.set(text, foldText(text.replaceAll("\t", "")));
    return foldedTexts.get(text).includes(query);
  });
}

// Return the line numbers to show, in order, and how many search matches the filters exclude.
function selectLines(lines, selection) {
  const { rankingSystem, comparedSystem, categoryIndex, query, nameMisses, lineNumbers, subset, errorsOnly } = selection;
  const subsetLines = subset && new Set(sentenceData.subsets.get(subset.id));
  const searchedSystems = [rankingSystem, comparedSystem].filter(Boolean);
  const matches = lines
    .map((line, index) => ({ line, number: index + 1 }))
    .filter(({ line, number }) => !query || query === String(number) || containsQuery(line, searchedSystems, query))
    .map(({ line, number }) => ({ number, ...countWords(line, rankingSystem, categoryIndex) }));
  const passesFilters = ({ number, wordCount, errorCount }) => {
    if (subsetLines && !subsetLines.has(number)) return false;
    if (lineNumbers.length) return lineNumbers.includes(number);
    if (nameMisses) return number in nameMisses;
    return errorsOnly ? errorCount : wordCount || !categoryIndex;
  };
  const selected = matches.filter(passesFilters);
  for (const match of selected) {
    const missingSystems = nameMisses?.[match.number] ?? [];
    const isMissed = missingSystems.includes(systemIndices.get(rankingSystem));
    match.sortKeys = [query === String(match.number), isMissed, missingSystems.length, match.errorCount];
  }
  selected.sort((a, b) => a.sortKeys.map((key, index) => b.sortKeys[index] - key).find(Boolean) ?? 0);
  return { lineNumbers: selected.map((match) => match.number), excludedCount: matches.length - selected.length };
}
