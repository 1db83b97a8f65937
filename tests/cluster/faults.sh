# shellcheck shell=bash
# The part `faults`: something strikes rank 6, or its host, while the other ranks wait for it.
# ranks/waits.rs has the ways of waiting.

all_exist() {
    local file
    for file; do [[ -s $file ]] || return; done
}
all_ready() { all_exist "$JOB"/ready.{0..7}; }

signal_victim() { "$CLUSTER/on" host3 bash -c "kill -$1 $(<"$JOB/ready.6")"; }
# nsenter stops when its child does, and passes on the signal to continue.
resume_victim() { kill -CONT "${PIDS[6]}"; }

partition() {
    drop iifname '{ host0-eth0, host1-eth0 }' oifname '{ host2-eth0, host3-eth0 }'
    drop oifname '{ host0-eth0, host1-eth0 }' iifname '{ host2-eth0, host3-eth0 }'
}

milliseconds() { date +%s%3N; }

# noticed 'RANK...' CULPRITS_REGEX: in time, each rank gets an error that names one of the culprits.
# A rank that has its error stays alive, so that its exit tells the others nothing.
noticed() {
    local struck rank errors=() limit=${FARSIDE_TIMEOUT:-30} took
    struck=$(milliseconds)
    touch "$JOB/struck"
    for rank in $1; do errors+=("$JOB/error.$rank"); done
    # The extra second is for writing the error down.
    await $((limit + 1)) all_exist "${errors[@]}" || true
    for rank in $1; do
        [[ -s $JOB/error.$rank ]] || die "rank $rank got no error within $limit s"
        grep -qE "^(PROC_FAILED|UNREACHABLE): .*rank $2\b" "$JOB/error.$rank" || die "rank $rank does not name rank $2"
    done
    took=$(($(stat -c %.3Y "${errors[@]}" | tr -d . | sort -n | tail -n 1) - struck))
    echo "note: known after $((took > 0 ? took : 0)) ms, with a timeout of $limit s"
}

# survived SECONDS REPAIR...: the job waits for the repair, and then finishes with the right data.
survived() {
    touch "$JOB/struck"
    sleep "$1"
    "${@:2}"
    touch "$JOB/over"
    ranks_succeed
}

# prepare_to_strike WAIT
prepare_to_strike() {
    make_cluster
    start_ranks wait "$1"
    await 30 all_ready || die "the ranks did not get ready"
    # They say so just before they block.
    sleep 0.3
}

# fault KIND WAIT
fault() {
    [[ $1 == blip ]] || export FARSIDE_TIMEOUT=4
    prepare_to_strike "$2"
    case $1 in
    kill)
        signal_victim KILL
        noticed '0 1 2 3 4 5 7' 6
        ;;
    cut)
        ip link set host3-eth0 down
        noticed '0 1 2 3 4 5' '[67]'
        ;;
    partition)
        partition
        noticed '0 1 2 3' '[4-7]'
        ;;
    vanish)
        # No farewell gets out, and the other hosts' links stay up.
        drop iifname host3-eth0
        kill -KILL "$(</run/machines/host3)"
        noticed '0 1 2 3 4 5' '[67]'
        ;;
    blip)
        partition
        survived 2 stop_dropping
        ;;
    stop)
        signal_victim STOP
        survived $((2 * FARSIDE_TIMEOUT)) resume_victim
        ;;
    esac
}

# The hardest to tell apart: a target that has long stopped reading, and then loses its link.
fault_with_default_timeout() {
    prepare_to_strike flood
    signal_victim STOP
    sleep 15
    ! compgen -G "$JOB/error.*" || die "a stopped rank was taken for dead"
    ip link set host3-eth0 down
    noticed '0 1 2 3 4 5' '[67]'
}
