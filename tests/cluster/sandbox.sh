# shellcheck shell=bash source-path=SCRIPTDIR
# The first process of a case, in new namespaces:  sandbox.sh FUNCTION [ARGUMENT...]
set -euo pipefail

if (($$ != 1)); then
    echo "this rearranges mounts and networks, so only tests/run cluster may start it" >&2
    exit 2
fi

CLUSTER=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$CLUSTER/network.sh"
source "$CLUSTER/interfaces.sh"
source "$CLUSTER/faults.sh"
source "$CLUSTER/launchers.sh"
source "$CLUSTER/slurm.sh"

die() {
    echo "$*" >&2
    exit 1
}

# await SECONDS COMMAND...: fails if the command has not succeeded by then. It counts naps and reads no
# clock, so that time which a busy machine withholds from everybody does not count.
await() {
    local naps=$((20 * $1))
    until "${@:2}"; do
        ((naps--)) || return
        sleep 0.05
    done
}

# start_ranks ARGUMENT...: two ranks of cluster-ranks on each of $HOSTS. They meet through files in
# $JOB and not through a launcher, so nothing but farside tells one rank of another's fate.
start_ranks() {
    local rank
    PIDS=()
    for ((rank = 0; rank < 2 * ${#HOSTS[@]}; rank++)); do
        "$CLUSTER/on" "${HOSTS[rank / 2]}" env "MEETING=$JOB" "RANK=$rank" "RANKS=$((2 * ${#HOSTS[@]}))" \
            "$FARSIDE/cluster-ranks" "$@" &
        PIDS+=($!)
    done
}

ranks_succeed() {
    local rank
    for rank in "${!PIDS[@]}"; do
        wait "${PIDS[rank]}" || die "rank $rank ended with status $?"
    done
}

# conformance plain|loss|delay FILE: the cases of one of that suite's files.
conformance() {
    local tests
    mapfile -t tests < <("$FARSIDE/conformance" --list | sed -nE "s/^($2::.*::mixed): test$/\1/p")
    make_cluster
    [[ $1 == plain ]] || "add_$1"
    # Some cases make tens of thousands of round trips, and on a bad link they mostly wait.
    printf '%s\n' "${tests[@]}" | CONFORMANCE_HOSTS=${HOSTS[*]} CONFORMANCE_SECONDS=900 \
        xargs -P 4 -n 1 "$FARSIDE/conformance" --exact >"$JOB/output" || true
    grep -vE '^(running|test result|test .* ok$|$)' "$JOB/output" || true
    echo "note: $(grep -c ' 1 passed' "$JOB/output") of ${#tests[@]} cases"
    (($(grep -c ' 1 passed' "$JOB/output") == ${#tests[@]} && ${#tests[@]} > 0))
}

# scale RANKS...
scale() {
    ulimit -n "$(ulimit -Hn)"
    # Thousands of processes on a few cores wait longer for their turn than a handshake may take.
    FARSIDE_TIMEOUT=10000 "$FARSIDE/cluster-ranks" scale "$@" | paste -sd ';' | sed 's/^/note: /; s/;/; /g'
}

# `ip netns` keeps its names under /run. Everything else that a case writes goes there too.
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs none /dev/shm
JOB=/run/job
export TMPDIR=/run/tmp
mkdir -m 1777 "$JOB" "$TMPDIR"
unset "${!FARSIDE_@}"
ip link set lo up
"$@"
