#!/usr/bin/env bash
# The baseline: a cheat_transformer with no code. Further arguments go to fairseq-train.
source "$(dirname "$0")/common.sh"
require_arguments $# 1 "WORK [FAIRSEQ FLAGS]"

updates=${BASELINE_UPDATES:-2400}
cd "$1"
fairseq-train bin "${TRAINING[@]}" --task cheat_translation --cheat-size 0 \
    --lr 2e-3 --lr-scheduler polynomial_decay --warmup-updates $((updates / 8)) \
    --total-num-update "$updates" --max-update "$updates" --dropout 0.15 --label-smoothing 0.1 \
    --save-dir baseline "${@:2}"
