// Text normalisation for the table filters and the sentence search.

// Latin, Greek, Cyrillic, Hebrew and Arabic accents. In Indic scripts and kana, marks are letters.
const ACCENT_PATTERN = /[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u064b-\u0655]/g;
const CHARACTER_FOLDS = {
  ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", ħ: "h", ı: "i", ς: "σ",
  "’": "'", "‘": "'", "“": '"', "”": '"', "„": '"', "–": "-", "—": "-",
};
const FOLD_PATTERN = new RegExp(`[${Object.keys(CHARACTER_FOLDS).join("")}]`, "g");

// Remove the differences of case, accents and typographic punctuation.
function foldText(text) {
  const unaccented = text.normalize("NFKD").toLowerCase().replace(ACCENT_PATTERN, "");
  return unaccented.replace(FOLD_PATTERN, (character) => CHARACTER_FOLDS[character]).normalize("NFC");
}

function foldQuery(query) {
  return foldText(query).trim().replace(/\s+/g, " ");
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Assigning an unchanged value would interrupt composition in an input method.
function setInputValue(input, value) {
  if (input.value !== value) input.value = value;
}
