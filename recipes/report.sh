#!/usr/bin/env bash
# WORK/translations -> WORK/report. Further arguments go to cheatcode analyze.
source "$(dirname "$0")/common.sh"
require_arguments $# 2 "TEXT WORK [ANALYZE FLAGS]"

cheatcode analyze --ref "$1/test.$TGT" --src "$1/test.$SRC" --lang "$TGT" \
    --hyp "baseline=$2/translations/baseline.$TGT" --hyp-dir "$2/translations" \
    --train-tgt "$1/train.$TGT" --train-src "$1/train.$SRC" \
    --subword-model "$2/subwords/sentencepiece.model" --out "$2/report" "${@:3}"
