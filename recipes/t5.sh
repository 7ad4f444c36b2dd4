#!/usr/bin/env bash
# Both ladders on t5-small for WMT21 English-German.
# Usage: recipes/t5.sh DATA OUT, where DATA has news/ and wmt21-en-de/ (see docs/install.md).
# It studies every STRIDE-th test line. The default is 1 with a GPU, and otherwise 2.
set -euo pipefail
data=$1 output_directory=$2
stride=${STRIDE:-$(python -c 'import torch; print(1 if torch.cuda.is_available() else 2)')}
text_directory=$(mktemp --directory)
trap 'rm -r "$text_directory"' EXIT

sample_lines() { awk -v stride="$1" '(NR - 1) % stride == 0' "$2" >"$text_directory/$3"; }
sample_lines "$stride" "$data/wmt21-en-de/source.en" test.en
sample_lines "$stride" "$data/wmt21-en-de/ref.A.de" test.de
sample_lines 20 "$data/news/valid.en" valid.en
sample_lines 20 "$data/news/valid.de" valid.de
cat >"$text_directory/config.toml" <<'CONFIG'
codes.rungs = ["cc1f", "cc2f", "cc4f", "cc8f", "cc12f", "cc16f", "cc25f", "cc1v", "cc2v", "cc4v"]
decode.control_lines = 50
CONFIG
cheatcode study --hf-model google-t5/t5-small --source-lang en --target-lang de \
    --train "$data/news/train" --valid "$text_directory/valid" --test "$text_directory/test" \
    --config "$text_directory/config.toml" --out "$output_directory" "${@:3}"
