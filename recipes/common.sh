# shellcheck shell=bash
# Settings that the steps share. Set any of them in the environment; the defaults are those of
# `cheatcode study --preset small`.
set -euo pipefail

RECIPES=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
: "${SRC:=de}" "${TGT:=en}" "${ARCH:=cheat_transformer_small}" "${SEED:=1}" "${PRECISION:=auto}"

# shellcheck disable=SC2034  # used by the scripts that source this one
COMMON=(--user-dir "$RECIPES/../user_dir" --source-lang "$SRC" --target-lang "$TGT"
    --precision "$PRECISION" --seed "$SEED" --num-workers 0)
# shellcheck disable=SC2034
TRAINING=("${COMMON[@]}" --arch "$ARCH" --share-all-embeddings
    --criterion label_smoothed_cross_entropy --optimizer adam --adam-betas '(0.9, 0.98)'
    --clip-norm 1 --max-tokens "${MAX_TOKENS:-2048}" --no-epoch-checkpoints)

# shellcheck disable=SC2034
PAPER_RUNGS=(cc{1,2,4,8,12,16,25}f cc{1,2,4,8,12,16}v)

# Exit with the usage line $3 if the argument count $1 is below $2.
require_arguments() {
    if (($1 < $2)); then
        echo "usage: $0 $3" >&2
        exit 2
    fi
}
