# shellcheck shell=bash
# The part `own`: the programs in c/ and fortran/, and the ways of starting them.

passed() { grep -qx passed "$OUT" || echo "did not print 'passed'"; }

# sampled NAME: on the last three hosts, --quick runs what differs with the ABI, the version or the hooks.
sampled() {
    local sample='^(operations 3|attributes 2$|errors|handlers|datatypes|reuse|reductions|requests 2$|progress|variables'
    sample+='|large_count|global-linked 3$|fortran-)'
    wanted "$1" && { ! $QUICK || [[ $HOST =~ ^(mpich|openmpi)$ || $1 =~ $sample ]]; }
}

# own PROGRAM RANKS CHECKS [ARGUMENT...]. The caller may set WRAPPER, words to run the program with,
# and VARIANT, which tells this case from others of the same program.
own() {
    local name="$1 $2${VARIANT:+ $VARIANT}"
    sampled "$name" || return 0
    prepare "build $1 for $HOST" build own.mk "$BUILT" "MPICC=${MPICC[*]}" "MPIFC=${MPIFC[*]-}" "FARSIDE=$FARSIDE" "$1" || return
    # shellcheck disable=SC2086
    run_case "$name" "$2" 120 "$3" ${WRAPPER-} "$BUILT/$1" "${@:4}"
}

explains_the_overrun() {
    grep -q "passes the end of rank 1's 64-byte window" "$OUT" "$ERR" || echo "farside's message is missing"
}

# progress CHECKS. Open MPI spins, so if both ranks met on one core, each fragment would cost a time slice.
progress() { OMPI_MCA_mpi_yield_when_idle=1 own progress 2 "$1"; }

semantics() {
    local program good='passed served_operations'
    own operations 1 "$good"
    for program in operations windows communicators; do
        own "$program" 3 "$good"
    done
    for program in memory hints attributes errors datatypes type_uses reuse reductions requests threads \
        many_windows crowded variables; do
        own "$program" 2 "$good"
    done
    progress "$good"
    own file_io 2 "$good" "$RUN/file_io.data"
    own handlers 2 'passed served_windows'
    VARIANT=fatal ABORTS=true own handlers 2 explains_the_overrun fatal
    # Open MPI 4.1 has no sessions.
    [[ $HOST == debian-openmpi ]] || own sessions 2 "$good"
    # Open MPI 5 has no large-count forms.
    if [[ $MPI_FAMILY == mpich ]]; then
        own large_count 2 "$good"
        $QUICK || VARIANT=huge own large_count 2 "$good" huge
    fi
}

suggests_alloc_mem() { grep -q 'farside: rank 0: advice: .*MPI_Alloc_mem' "$ERR" || echo "no advice on MPI_Alloc_mem"; }
gives_no_advice() { grep -m 1 'advice:' "$ERR"; }
went_direct() { expect direct_operations -gt 0 && expect '(ring|cross_memory)_operations' -eq 0; }

advice() {
    VARIANT=malloc own advice 2 'passed served_operations suggests_alloc_mem' malloc
    VARIANT=MPI_Alloc_mem own advice 2 'passed served_operations went_direct gives_no_advice' MPI_Alloc_mem
}

host_served_all() { every_rank_reported && expect host_windows -gt 0 && expect '[a-z_]+_operations' -eq 0; }
host_served_three_of_four() { expect host_windows -eq $((3 * RANKS)) && expect '[a-z_]+_operations' -eq $((2 * RANKS)); }

windows_left_to_the_host() {
    own requests-with-gpu 2 'passed host_served_all'
    VARIANT=forced WRAPPER='env FARSIDE_ROUTE=shm' own requests-with-gpu 2 'passed served_operations'
    sampled 'host_windows 2' && prepare "build the GPU runtime" build own.mk "$BUILT" libcudart.so.12 &&
        own host_windows 2 'passed host_served_three_of_four' "$BUILT/libcudart.so.12"
}

same_threads_as_the_host_alone() {
    local alone
    alone=$(timeout 60 "${MPIEXEC[@]}" -n "$RANKS" "$BUILT/no_window" </dev/null)
    [[ $(<"$OUT") == "$alone" ]] || echo "without farside it prints: $alone"
}
only_the_ranks_reported() {
    (($(grep -o ': windows ' "$ERR" | wc -l) == RANKS)) || echo "a process without MPI printed counters"
}
silent() { [[ ! -s $ERR ]] || echo "printed to stderr"; }

ways_to_start() {
    own no_window 2 'passed served_no_window same_threads_as_the_host_alone'
    $HOST_ALONE && return
    PRELOAD=false own requests-linked 2 'passed served_operations'
    VARIANT=wrapped PRELOAD=false WRAPPER="$FARSIDE/farside mpi bash $HERE/wrapper.sh" \
        own attributes 2 'passed served_operations only_the_ranks_reported'
    run_case 'shell 1' 1 30 'passed silent' bash "$HERE/wrapper.sh" echo passed
    if [[ $HOST == *mpich ]]; then
        PRELOAD=false run_case 'stencil 2' 2 120 served_operations "$FARSIDE/stencil"
    fi
}

sum_is_right() { grep -q 'their sum is right' "$OUT" || echo "did not print its result"; }
went_over_tcp() { expect tcp_operations -gt 0; }

over_tcp() {
    $HOST_ALONE && return
    local program good='passed went_over_tcp' VARIANT=tcp WRAPPER='env FARSIDE_ROUTE=tcp'
    own requests 2 "$good" refusals
    $QUICK && return
    progress "$good"
    for program in operations communicators datatypes reductions threads; do
        own "$program" 3 "$good"
    done
}

global_memory() {
    $HOST_ALONE && return
    local PRELOAD=false good='passed served_operations'
    own global-linked 3 "$good"
    VARIANT=threads own global-linked 1 "$good" threads
    VARIANT=tcp WRAPPER='env FARSIDE_ROUTE=tcp' own global-linked 3 "$good went_over_tcp"
    own stack 2 'sum_is_right served_operations'
    VARIANT=tcp WRAPPER='env FARSIDE_ROUTE=tcp' own stack-c++ 2 'sum_is_right went_over_tcp'
}

fortran() {
    local binding
    [[ $HOST == mpich-abi ]] && return
    for binding in mpif_h use_mpi use_mpi_f08; do
        wanted "fortran-$binding 2" && prepare "install Fortran for $HOST" use_fortran &&
            own "fortran-$binding" 2 'passed served_operations'
    done
}

part_own() {
    local BUILT=$TARGET/mpi-tests/$HOST
    semantics
    over_tcp
    advice
    windows_left_to_the_host
    ways_to_start
    global_memory
    fortran
}
