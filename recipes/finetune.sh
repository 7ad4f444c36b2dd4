#!/usr/bin/env bash
# Fine-tune the baseline on the test set, with a checkpoint every 10 updates, until the token error
# rate has not fallen for two checkpoints. Further arguments go to fairseq-train.
source "$(dirname "$0")/common.sh"
require_arguments $# 1 "WORK [FAIRSEQ FLAGS]"

cd "$1"
fairseq-train bin "${TRAINING[@]}" --task test_set_finetune \
    --finetune-from-model baseline/checkpoint_best.pt \
    --lr 3e-4 --dropout 0 --max-update "${FINETUNE_UPDATES:-300}" \
    --best-checkpoint-metric wrong --patience 2 --save-dir finetune "${@:2}"
