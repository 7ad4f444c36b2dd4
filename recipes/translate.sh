#!/usr/bin/env bash
# Translate the test set into WORK/translations, at the rungs named or else at all of them.
source "$(dirname "$0")/common.sh"
require_arguments $# 1 "WORK [RUNG]..."

cd "$1"
rungs=("${@:2}")
if ((${#rungs[@]} == 0)); then
    shopt -s nullglob
    dedicated=(codes-cc*)
    rungs=(baseline "${dedicated[@]#codes-}")
    if [[ -d codes ]]; then rungs=(baseline cc0 "${PAPER_RUNGS[@]}"); fi
    for checkpoint in finetune/checkpoint_1_*.pt; do
        updates=${checkpoint##*_}
        rungs+=("iter${updates%.pt}")
    done
fi

mkdir -p translations logs
for rung in "${rungs[@]}"; do
    case $rung in
    cc*)
        if [[ -d codes-$rung ]]; then directory=codes-$rung; else directory=codes; fi
        model=(--path "$directory/checkpoint_best.pt" --cheat-rung "$rung")
        ;;
    iter*) model=(--path "finetune/checkpoint_1_${rung#iter}.pt") ;;
    *) model=(--path "$rung/checkpoint_best.pt") ;;
    esac
    fairseq-generate bin "${COMMON[@]}" --task cheat_translation "${model[@]}" \
        --beam 5 --max-len-a 2 --max-len-b 20 --max-tokens 4096 >"logs/$rung.log"
    python "$RECIPES/subwords.py" restore subwords "logs/$rung.log" "translations/$rung.$TGT"
done
