#!/usr/bin/env bash
# The whole experiment on Multi30K (Elliott et al. 2016), German to English, step by step.
# TEXT contains {train,valid,test}.{de,en}. Without it, they are fetched from the publisher.
source "$(dirname "$0")/common.sh"
require_arguments $# 1 "WORK [TEXT]"

work=$1
text=${2:-$work/multi30k}
commit=a3d2e0d26b56f3846f66a952536ffed4e401d05a
: "${MULTI30K_URL:=https://raw.githubusercontent.com/multi30k/dataset/$commit/data/task1/raw}"

if (($# < 2)); then
    mkdir -p "$text"
    for name in train:train valid:val test:test_2016_flickr; do
        for lang in de en; do
            curl --fail --silent --show-error --location "$MULTI30K_URL/${name#*:}.$lang.gz" |
                gunzip >"$text/${name%:*}.$lang"
        done
    done
    (cd "$text" && sha256sum --check --quiet "$RECIPES/multi30k.sha256")
fi

read -ra rungs <<<"${RUNGS:-}"
"$RECIPES/prepare.sh" "$text" "$work"
"$RECIPES/baseline.sh" "$work"
"$RECIPES/cheat_codes.sh" "$work"
"$RECIPES/finetune.sh" "$work"
"$RECIPES/translate.sh" "$work" "${rungs[@]}"
"$RECIPES/report.sh" "$text" "$work"
