# shellcheck shell=bash source-path=SCRIPTDIR
# `tests/run sanitize`: the loom models, the fuzzers, and the conformance suite under sanitizers.
set -uo pipefail

usage() {
    cat <<END
usage: tests/run sanitize [OPTION...]

Looks for races and memory errors.

  --quick         lint, models and seeded, with shorter searches; the same work in every run
  --part NAME     only this part; may be repeated
                    lint     this suite's own workspace is formatted, and passes clippy
                    models   loom on the shared-memory protocols, and with orderings weakened
                    seeded   each fuzz target on inputs from fixed seeds
                    fuzz     each fuzz target under libFuzzer and AddressSanitizer
                    address  the conformance suite under AddressSanitizer
                    thread   the conformance suite under ThreadSanitizer
                    stress   tests/run stress --quick
  --match REGEX   only the cases whose names match
  --seconds N     how long \`fuzz\` runs its targets, all at once (default 60)
  --prepare       only installs and builds what the parts need
END
}

SANITIZE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=$(realpath "$SANITIZE/../..")
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}
OUT=$CARGO_TARGET_DIR/sanitize
PARTS=(lint models seeded fuzz address thread stress)
source "$ROOT/tests/hosts.sh"
source "$ROOT/tests/mpi/case.sh"
source "$SANITIZE/parts.sh"

refuse() {
    echo "tests/run sanitize: $1" >&2
    usage >&2
    exit 2
}

QUICK=false PREPARE=false MATCH=. FUZZ_SECONDS=60 parts=()
while (($#)); do
    case ${1,,} in
    --quick) QUICK=true ;;
    --prepare) PREPARE=true ;;
    --part | --match | --seconds)
        (($# > 1)) || refuse "$1 needs a value"
        case ${1,,} in
        --part) [[ $2 != *' '* && " ${PARTS[*]} " == *" ${2,,} "* ]] && parts+=("${2,,}") ;;
        --match) MATCH=$2 ;;
        --seconds) [[ $2 =~ ^[1-9][0-9]{0,5}$ ]] && FUZZ_SECONDS=$2 ;;
        esac || refuse "'$2' is not a valid value for $1"
        shift
        ;;
    -h | --help) usage && exit ;;
    *) refuse "unknown option '$1'" ;;
    esac
    shift
done
if ((${#parts[@]} == 0)); then
    if $QUICK; then parts=(lint models seeded); else parts=("${PARTS[@]}"); fi
fi

mkdir -p "$OUT" && RUN=$(mktemp -d "$OUT/run.XXXX") || exit
trap 'rmdir --ignore-fail-on-non-empty "$RUN"' EXIT
trap 'exit 130' INT TERM

log_of() { echo "$RUN/${1//[^[:alnum:]_.=-]/_}.log"; }

# judge NAME STATUS: scores a case that has left its log. A line there that begins `note:` is shown.
judge() {
    local log
    log=$(log_of "$1")
    if (($2 == 0)); then
        PASSED=$((PASSED + 1))
        echo "ok   $1$(sed -n 's/^note:/:/p' "$log")"
        rm "$log"
    else
        fail "$1" "exit status $2" "$log"
    fi
}

# check NAME COMMAND...: a case, which passes if COMMAND succeeds. The limit only ends a hang.
check() {
    wanted "$1" || return 0
    timeout --foreground -k 5 3600 "${@:2}" </dev/null >"$(log_of "$1")" 2>&1
    judge "$1" $?
}

for part in "${parts[@]}"; do
    echo "== [${SECONDS}s] $part"
    prepare "prepare for $part" "prepare_$part" && ! $PREPARE && "cases_of_$part"
done
if $PREPARE; then exit $((FAILED != 0)); fi
((PASSED + FAILED)) || echo "no case matches '$MATCH'"
echo "$PASSED passed, $FAILED failed"
((PASSED > 0 && FAILED == 0))
