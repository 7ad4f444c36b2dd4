#!/usr/bin/env bash
# One nested model for every code size, from the baseline. Further arguments go to fairseq-train.
source "$(dirname "$0")/common.sh"
require_arguments $# 1 "WORK [FAIRSEQ FLAGS]"

updates=${CODE_UPDATES:-2000}
# These flags prevent memorisation of a small corpus. Set SMALL_CORPUS= for a large one.
read -ra regularisation <<<"${SMALL_CORPUS---cheat-freeze-source --cheat-word-noise 0.12}"
cd "$1"
fairseq-train bin "${TRAINING[@]}" --task cheat_translation --cheat-mode nested --cheat-size 25 \
    --finetune-from-model baseline/checkpoint_best.pt "${regularisation[@]}" \
    --lr 2e-3 --lr-scheduler polynomial_decay --warmup-updates $((updates / 20)) \
    --total-num-update "$updates" --max-update "$updates" --dropout 0.1 --label-smoothing 0.1 \
    --save-dir codes "${@:2}"
