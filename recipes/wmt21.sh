#!/usr/bin/env bash
# The experiment of Pal and Heafield (2023): transformer-base on WMT21 German-English, a dedicated
# model for each of 13 code sizes, and 940 updates of fine-tuning with a checkpoint every 10.
# TEXT contains your WMT21 data as train and valid, and the test set's source and reference A as test,
# each as .de and .en. The paper gives no learning rates or training lengths; these are ours.
export ARCH=${ARCH:-cheat_transformer} VOCABULARY=${VOCABULARY:-32000} MAX_TOKENS=${MAX_TOKENS:-8192}
export BASELINE_UPDATES=${BASELINE_UPDATES:-100000} CODE_UPDATES=${CODE_UPDATES:-50000}
export FINETUNE_UPDATES=${FINETUNE_UPDATES:-940} SMALL_CORPUS=
source "$(dirname "$0")/common.sh"
require_arguments $# 2 "WORK TEXT"

work=$1 text=$2
: "${SPACY_MODEL:=en_core_web_trf}"
read -ra dedicated <<<"${DEDICATED:-${PAPER_RUNGS[*]}}"
read -ra rungs <<<"${RUNGS:-}"
large_corpus_flags=(--update-freq "${UPDATE_FREQ:-3}" --dropout 0.1 --save-interval-updates 2000
    --keep-interval-updates 1)

cheatcode setup --spacy-model "$SPACY_MODEL"
"$RECIPES/prepare.sh" "$text" "$work"
"$RECIPES/baseline.sh" "$work" "${large_corpus_flags[@]}" --lr 7e-4 --warmup-updates $((BASELINE_UPDATES / 25))
for rung in "${dedicated[@]}"; do
    if [[ $rung == *v ]]; then mode=per-token; else mode=fixed; fi
    "$RECIPES/cheat_codes.sh" "$work" "${large_corpus_flags[@]}" --lr 5e-4 --warmup-updates $((CODE_UPDATES / 50)) \
        --cheat-encoder paper --cheat-mode "$mode" --cheat-size "${rung//[^0-9]/}" --save-dir "codes-$rung"
done
"$RECIPES/finetune.sh" "$work" --lr 5e-5 --patience -1
"$RECIPES/translate.sh" "$work" "${rungs[@]}"
"$RECIPES/report.sh" "$text" "$work" --spacy-model "$SPACY_MODEL" ${COMET:+--comet "$COMET"}
