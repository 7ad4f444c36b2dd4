#!/usr/bin/env bash
# Both ladders on SmolLM2-135M-Instruct for 100 lines of Multi30k German-English, on a CPU's budget.
# Usage: recipes/smollm.sh DATA OUT, where DATA has multi30k/ (see docs/install.md).
set -euo pipefail
data=$1/multi30k output_directory=$2
text_directory=$(mktemp --directory)
trap 'rm -r "$text_directory"' EXIT

for lang in de en; do
    awk 'NR % 10 == 1' "$data/test.$lang" >"$text_directory/test.$lang"
    awk 'NR % 40 == 1' "$data/valid.$lang" >"$text_directory/valid.$lang"
done
cat >"$text_directory/config.toml" <<'CONFIG'
codes = {updates = 80, warmup = 10, rungs = ["cc4f", "cc25f", "cc1v", "cc2v"]}
decode.control_lines = 10
CONFIG
cheatcode study --hf-model HuggingFaceTB/SmolLM2-135M-Instruct --source-lang de --target-lang en \
    --train "$data/train" --valid "$text_directory/valid" --test "$text_directory/test" \
    --config "$text_directory/config.toml" --out "$output_directory" "${@:3}"
