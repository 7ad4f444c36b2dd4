#!/usr/bin/env bash
# Raw text -> joint subwords, learnt from the training text alone -> fairseq's binary data.
# TEXT contains train, valid and test, each as .$SRC and .$TGT. Test and validation lines, and
# their near-duplicates, are left out of the training text.
source "$(dirname "$0")/common.sh"
require_arguments $# 2 "TEXT WORK"

python "$RECIPES/subwords.py" prepare "$1" "$2/subwords" "$SRC" "$TGT" "${VOCABULARY:-4000}"
cd "$2"
fairseq-preprocess --source-lang "$SRC" --target-lang "$TGT" \
    --trainpref subwords/train --validpref subwords/valid --testpref subwords/test \
    --srcdict subwords/dict.txt --joined-dictionary --destdir bin
