# shellcheck shell=bash disable=SC1091,SC2034
# The parts of `tests/run verbs`, on a machine that has an active RDMA port:
#
#   parts.sh BINARIES SCORE QUICK MATCH PART...   writes "PASSED FAILED" to the file SCORE at the end
#   parts.sh --build-mpich QUICK                  builds MPICH's tests, which needs no port
set -uo pipefail

TESTS=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
HERE=$TESTS/mpi
source "$TESTS/hosts.sh"
source "$TESTS/mpi/case.sh"
source "$TESTS/mpi/mpich.sh"
source "$TESTS/verbs/fabric.sh"
source "$TESTS/verbs/settings.sh"
source "$TESTS/verbs/wire.sh"

# "PROGRAM RANKS [ARGUMENT...]". --quick runs the first of each of the first three lines.
MPICH_CASES=(
    'test1 2; transpose1 2; transpose3 2; get_struct 2; put_base 2'                   # fence
    'test2 2; test3 2; wintest 2; at_complete 2; transpose4 2'                        # post, start, complete, wait
    'test4 2; lockcontention 3; lockcontention2 4; strided_putget_indexed 4'          # lock
    'flush 4; reqops 4; acc_ordering 2; linked_list_lockall 3'                        # lock-all and flush
    'compare_and_swap 3; atomic_rmw_fop 3; mixedsync 4'                               # atomics; all kinds in turn
    'win_dynamic_rma_flush_get_collattach 2 -count=9216 -op=put; win_dynamic_acc 4; linked_list 4'
)
# The conformance cases that --quick runs, as root and as another user, and those that are run again on
# two processors.
QUICK_CASES=(synchronization:: safety:: failures::every_blocked)
QUICK_USER_CASES=(verbs:: global::examples::)
PARALLEL_CASES=(verbs:: synchronization:: atomicity::a_ locks::a_reader global::examples::)

mpich_cases() {
    if $QUICK; then
        printf '%s\n' "${MPICH_CASES[@]:0:3}" | sed 's/;.*//'
    else
        printf '%s\n' "${MPICH_CASES[@]//; /$'\n'}"
    fi
}

use_host mpich || exit
BUILT=$CACHE/mpich-tests-built/$HOST
if [[ $1 == --build-mpich ]]; then
    QUICK=$2
    once mpich-tests fetch_mpich_tests || exit
    mapfile -t programs < <(mpich_cases | sed 's| .*||; s|^|rma/|')
    build mpich.mk "$BUILT" "SUITE=$MPICH_TESTS" "MPICC=${MPICC[*]}" "${programs[@]}"
    exit
fi

QUICK=$3 TEXT=$4 MATCH=. LIMIT=600 HOST_ALONE=false
# Where a user who is not root can run the binaries, and where a guest reads them fastest.
RUN=$(mktemp -d) FARSIDE=$RUN/bin
trap 'rm -rf "$RUN"' EXIT
chmod 1777 "$RUN" && cp -r "$1" "$FARSIDE" && chmod -R a+rX "$FARSIDE" || exit
echo "port: $(port "$FARSIDE/farside")"

# What runs a command without root, who is exempt from the locked-memory limit.
UNPRIVILEGED=(env "TMPDIR=$RUN")
((EUID != 0)) || UNPRIVILEGED+=(setpriv --reuid 65534 --regid 65534 --clear-groups)

# harness NAME COMMAND...: runs a Rust test program, and adds its cases to the score.
harness() {
    local passed failed
    (cd "$RUN" && "${@:2}" --test-threads 1 2>&1) | tee "$RUN/log"
    read -r passed failed < <(sed -nE 's/^test result: .* ([0-9]+) passed; ([0-9]+) failed.*/\1 \2/p' "$RUN/log")
    [[ -n $passed ]] || { fail "$1" "it did not finish" && return; }
    PASSED=$((PASSED + passed)) FAILED=$((FAILED + failed))
}

# conformance 'SAMPLE...' PREFIX...: the cases that match, on both routes that use verbs. If the user
# has given nothing to match, each word of SAMPLE is tried in its place.
conformance() {
    local text texts=("$TEXT")
    [[ -n $TEXT || -z $1 ]] || read -ra texts <<<"$1"
    for text in "${texts[@]}"; do
        harness conformance "${@:2}" env "CONFORMANCE_VERBS=${EMULATED:-real}" \
            ${EMULATED:+CONFORMANCE_SECONDS=$LIMIT} "$FARSIDE/conformance" "$text"
    done
}

part_adapter() { harness adapter timeout "$LIMIT" "$FARSIDE/device" "$TEXT"; }
part_conformance() { conformance "$($QUICK && echo "${QUICK_CASES[*]}")"; }
part_user() { conformance "$($QUICK && echo "${QUICK_USER_CASES[*]}")" "${UNPRIVILEGED[@]}"; }
part_parallel() { conformance "${PARALLEL_CASES[*]}"; }

went_over_verbs() { served_windows && expect verbs_operations -gt 0 && expect tcp_operations -eq 0; }

part_mpich() {
    local program ranks arguments MPIEXEC=("${UNPRIVILEGED[@]}" "${MPIEXEC[@]}")
    # The user may read root's cache, where MPICH is, and has no other privilege.
    ((EUID != 0)) || MPIEXEC=("${UNPRIVILEGED[@]}" --{inh,ambient}-caps=+dac_read_search "${MPIEXEC[@]:${#UNPRIVILEGED[@]}}")
    while read -r program ranks arguments; do
        [[ $program == *"$TEXT"* ]] || continue
        # shellcheck disable=SC2086
        run_case "$program $ranks" "$ranks" "$LIMIT" 'reports_no_errors went_over_verbs' \
            env FARSIDE_ROUTE=verbs ${EMULATED:+MPIR_CVAR_ENABLE_HEAVY_YIELD=1} "$BUILT/rma/$program" $arguments
    done < <(mpich_cases)
}

for part in "${@:5}"; do
    echo "== [${SECONDS}s] $part"
    "part_$part"
done
echo "== [${SECONDS}s] end of ${*:5}"
echo "$PASSED $FAILED" >"$2"
