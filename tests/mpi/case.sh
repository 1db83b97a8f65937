# shellcheck shell=bash
# Runs one case under a time limit, judges it, and keeps the score.

PASSED=0 FAILED=0
# Whether to install and build what the cases need, and run none.
PREPARE=false

# What Open MPI would choose on one node, without the second that it takes to rule out the rest.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
# Binding would put two threads of a rank, or a rank and another job's, on one core while others idle.
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none

# wanted NAME
wanted() { [[ $1 =~ $MATCH ]]; }

# fail NAME REASON LOG...
fail() {
    FAILED=$((FAILED + 1))
    echo "FAIL $1: $2"
    local log
    for log in "${@:3}"; do
        [[ -s $log ]] || continue
        echo "     $log"
        grep -avE '^farside: rank [0-9]+: [a-z_]+ [0-9]+$' "$log" | tail -n 20 | cut -c -200 | sed 's/^/     | /'
    done
}

# prepare WHAT COMMAND...: a step that cases depend on. Its failure counts, so nothing is skipped unseen.
prepare() {
    "${@:2}" && return
    fail "$1" "could not be done, so what needs it did not run"
    false
}

# counter NAME_REGEX: the sum of the case's matching counters over its ranks.
counter() {
    grep -aoE "farside: rank [0-9]+: $1 [0-9]+" "$ERR" | awk '{ sum += $NF } END { printf "%.0f", sum }'
}

# The checks. Each looks at $OUT, $ERR and $RANKS, and prints what is wrong, if anything.

# expect COUNTER_REGEX OPERATOR VALUE
expect() {
    $HOST_ALONE || test "$(counter "$1")" "$2" "$3" || echo "expected $1 $2 $3, got $(counter "$1")"
}
every_rank_reported() {
    local reports
    reports=$(grep -aoE 'farside: rank [0-9]+: windows ' "$ERR" | sort -u | wc -l)
    $HOST_ALONE || ((reports == RANKS)) || echo "$reports of $RANKS ranks printed counters"
}
served_no_window() { every_rank_reported && expect '(host_)?windows' -eq 0; }
served_windows() { every_rank_reported && expect windows -gt 0 && expect host_windows -eq 0; }
served_operations() { served_windows && expect '[a-z_]+_operations' -gt 0 && took_the_route; }
# A rank's own memory and shared windows stay mapped on every route, so some programs send nothing.
took_the_route() { [[ ${ROUTE-} != tcp ]] || expect '(ring|cross_memory)_operations' -eq 0; }

# run_case NAME RANKS SECONDS CHECKS COMMAND...
# CHECKS names functions like those above. COMMAND runs with farside preloaded, unless the caller sets
# PRELOAD=false, and must exit with 0, unless it sets ABORTS=true. ROUTE, if set, is forced.
run_case() {
    local name="$HOST${ROUTE:+ $ROUTE} $1" RANKS=$2 limit=$(($3 < LIMIT ? $3 : LIMIT)) checks=$4
    wanted "$1" && ! $PREPARE || return 0
    local OUT="$RUN/${name//[^[:alnum:]_.=-]/_}.out"
    local ERR=${OUT%.out}.err start=$SECONDS environment=(FARSIDE_STATS=1) status problem='' check
    [[ -z ${ROUTE-} ]] || environment+=("FARSIDE_ROUTE=$ROUTE")
    ! $HOST_ALONE && ${PRELOAD:-true} && environment+=("LD_PRELOAD=$FARSIDE/libfarside_mpi.so")

    timeout --foreground -k 5 "$limit" "${MPIEXEC[@]}" -n "$RANKS" env "${environment[@]}" "${@:5}" \
        </dev/null >"$OUT" 2>"$ERR"
    status=$?
    if ((status != 0 && SECONDS - start >= limit)); then
        problem="still running after $limit s"
    elif ${ABORTS:-false} && ((status == 0)); then
        problem="did not abort"
    elif ! ${ABORTS:-false} && ((status != 0)); then
        problem="exit status $status"
    else
        problem=$(for check in $checks; do "$check"; done)
    fi

    if [[ -n $problem ]]; then
        fail "$name" "${problem//$'\n'/; }" "$OUT" "$ERR"
    else
        PASSED=$((PASSED + 1))
        echo "ok   $name ($((SECONDS - start)) s)"
        rm "$OUT" "$ERR"
    fi
}

# build MAKEFILE DIR [VARIABLE=VALUE | TARGET]...: makes targets in DIR, one run at a time.
build() {
    mkdir -p "$2" && flock "$2/.lock" make -s -k -j"$(nproc)" -C "$2" -f "$HERE/$1" "${@:3}"
}

# Prints the score, and gives the verdict.
conclude() {
    $PREPARE && return $((FAILED != 0))
    ((PASSED + FAILED)) || echo "no case matches '$MATCH'"
    echo "$PASSED passed, $FAILED failed"
    ((PASSED > 0 && FAILED == 0))
}
