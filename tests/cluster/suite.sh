# shellcheck shell=bash source-path=SCRIPTDIR
# `tests/run cluster`: reads the options, builds farside, and runs each case on a network of its own.
set -uo pipefail

usage() {
    cat <<END
usage: tests/run cluster [OPTION...]

Runs farside over TCP, between four hosts that are network namespaces. It needs root, or sudo.

  --quick         a sample of each part
  --prepare       install and build what the cases need, and run none
  --part NAME     only this part; may be repeated
                    interfaces   IPv4, IPv6, hosts with several interfaces, FARSIDE_INTERFACE
                    faults       killed ranks, cut links, partitions and vanished hosts
                    launchers    Rust and MPI programs under mpiexec, mpirun and srun
                    conformance  the conformance suite: plain, with loss, and with delay
                    mpich        MPICH's RMA tests with FARSIDE_ROUTE=tcp
                    scale        a window's state at 64 and at 512 processes
  --match REGEX   only the cases whose names match
  --ranks N       \`scale\` compares 64 processes with N; 4,096 take about 15 GB
  --from DIR      take farside's binaries from DIR instead of building target/release
END
}

CLUSTER=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=$(realpath "$CLUSTER/../..")
HERE=$ROOT/tests/mpi
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
PARTS=(interfaces faults launchers conformance mpich scale)
source "$CLUSTER/../hosts.sh"
source "$CLUSTER/../options.sh"
source "$CLUSTER/../conformance/program.sh"
source "$CLUSTER/../mpi/case.sh"
source "$CLUSTER/../mpi/mpich.sh"
source "$CLUSTER/parts.sh"

HOST_ALONE=false MATCH=. LIMIT=86400 SCALE='' binaries=''
option_match() { MATCH=$1; }
option_ranks() { [[ $1 =~ ^[1-9][0-9]{1,4}$ ]] && SCALE=$1; }
option_from() { binaries=$1; }
read_options "$@"
((${#parts[@]})) || parts=("${PARTS[@]}")

# Holds this run's logs, and copies of the binaries that a rebuild cannot change under it.
mkdir -p "$TARGET/cluster-tests" && RUN=$(mktemp -d "$TARGET/cluster-tests/run.XXXX") || exit
export FARSIDE=$RUN/bin
trap 'rm -rf "$FARSIDE"; rmdir --ignore-fail-on-non-empty "$RUN"' EXIT
trap 'exit 130' INT TERM

take_binaries() {
    if [[ -z $binaries ]]; then
        binaries=$TARGET/release
        (cd "$ROOT" && cargo build --release) || return
    fi
    mkdir "$FARSIDE" && cp "$binaries"/{libfarside_mpi.so,farside,cluster-ranks} "$FARSIDE"
}

# By process: when each case that is under way began, its limit, and its name.
declare -A RUNNING=()

log_of() { echo "$RUN/${1//[^[:alnum:]_.=-]/_}.log"; }

# isolated NAME SECONDS FUNCTION [ARGUMENT...]: starts a case, which passes if FUNCTION succeeds.
# The caller may set TOGETHER, the most cases that run at once.
#
# It has its own network, mounts and process numbers, so it can reach nothing else, and the kernel
# removes all that it made when its first process ends. That process dies with this shell.
isolated() {
    wanted "$1" && ! $PREPARE || return 0
    local tied=(setpriv --pdeathsig KILL) root=()
    ((EUID == 0)) || root=(sudo --preserve-env env "PATH=$PATH:/usr/sbin")
    "${tied[@]}" "${root[@]}" timeout --foreground -s KILL "$2" "${tied[@]}" \
        unshare --net --uts --ipc --pid --mount-proc --kill-child bash "$CLUSTER/sandbox.sh" "${@:3}" \
        </dev/null >"$(log_of "$1")" 2>&1 &
    RUNNING[$!]="$SECONDS $2 $1"
    collect $((${TOGETHER:-1} - 1))
}

# collect COUNT: judges the cases that end, until at most COUNT are under way.
collect() {
    local pid
    while ((${#RUNNING[@]} > $1)); do
        sleep 0.1
        for pid in "${!RUNNING[@]}"; do
            [[ -e /proc/$pid ]] || judge "$pid"
        done
    done
}

# judge PID
judge() {
    local start limit name log status
    read -r start limit name <<<"${RUNNING[$1]}"
    unset "RUNNING[$1]"
    log=$(log_of "$name")
    wait "$1"
    status=$?
    if ((status == 0)); then
        PASSED=$((PASSED + 1))
        echo "ok   $name ($((SECONDS - start)) s)$(sed -n 's/^note:/:/p' "$log")"
        rm "$log"
    elif ((SECONDS - start >= limit)); then
        fail "$name" "still running after $limit s" "$log"
    else
        fail "$name" "exit status $status" "$log"
    fi
}

run_parts() {
    local part before_passed before_failed start totals=()
    for part in "${parts[@]}"; do
        before_passed=$PASSED before_failed=$FAILED start=$SECONDS
        "cases_of_$part"
        collect 0
        totals+=("$part" $((PASSED - before_passed)) $((FAILED - before_failed)) $((SECONDS - start)))
    done
    echo
    printf '%-12s %4d ok %4d not ok %5d s\n' "${totals[@]}"
}

if prepare "install the network tools" debian_packages iproute2 nftables && prepare "build farside" take_binaries; then
    run_parts
fi
conclude
