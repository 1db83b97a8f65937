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
  --jobs N        how many other cases run at once (default: one more than there are cores)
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

QUICK=false PREPARE=false MATCH=. FUZZ_SECONDS=60 JOBS=$(($(nproc) + 1)) parts=()
while (($#)); do
    case ${1,,} in
    --quick) QUICK=true ;;
    --prepare) PREPARE=true ;;
    --part | --match | --seconds | --jobs)
        (($# > 1)) || refuse "$1 needs a value"
        case ${1,,} in
        --part) [[ $2 != *' '* && " ${PARTS[*]} " == *" ${2,,} "* ]] && parts+=("${2,,}") ;;
        --match) MATCH=$2 ;;
        --seconds) [[ $2 =~ ^[1-9][0-9]{0,5}$ ]] && FUZZ_SECONDS=$2 ;;
        --jobs) [[ $2 =~ ^[1-9][0-9]{0,3}$ ]] && JOBS=$2 ;;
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

# check NAME COMMAND...: starts a case, which passes if COMMAND succeeds, once fewer than $JOBS run.
# A line of its output that begins `note:` is shown.
check() {
    wanted "$1" || return 0
    while (($(jobs -rp | wc -l) >= JOBS)); do wait -n; done
    STARTED=$((STARTED + 1))
    (
        log=$RUN/${1//[^[:alnum:]_.=-]/_}.log start=$SECONDS
        # The limit only ends a hang. Unlike this shell, `timeout` heeds the terminal's interrupt.
        if timeout --foreground -k 5 $((3600 + FUZZ_SECONDS)) "${@:2}" </dev/null >"$log" 2>&1; then
            echo "ok   $1 ($((SECONDS - start)) s)$(sed -n 's/^note:/:/p' "$log")" | tee -a "$RUN/passed"
            rm "$log"
        else
            fail "$1" "exit status $?" "$log"
        fi
    ) &
}

# run_part NAME: runs its cases, and adds them to the score.
run_part() {
    local STARTED=0 JOBS=$JOBS passed
    : >"$RUN/passed"
    "cases_of_$1"
    wait
    passed=$(wc -l <"$RUN/passed")
    rm "$RUN/passed"
    PASSED=$((PASSED + passed)) FAILED=$((FAILED + STARTED - passed))
}

for part in "${parts[@]}"; do
    echo "== [${SECONDS}s] $part"
    prepare "prepare for $part" "prepare_$part" && ! $PREPARE && run_part "$part"
done
conclude
