# shellcheck shell=bash source-path=SCRIPTDIR
# `tests/run mpi`: reads the options, builds farside, and runs each part on its hosts.
set -uo pipefail

usage() {
    cat <<END
usage: tests/run mpi [OPTION...]

Runs MPI programs on libfarside_mpi.so, and checks from its counters that farside did the work.

  --quick         the project's own programs on the first two hosts, and a sample of the rest
  --prepare       install and build what the cases need, and run none
  --part NAME     only this part; may be repeated
                    own     the project's C and Fortran programs
                    mpich   the lines of MPICH's RMA testlists
                    pool    MPICH's datatype-pool lines
                    mpi4py  mpi4py's window and RMA tests
  --host NAME     only this host; may be repeated: ${HOSTS[*]}
                  By default \`own\` runs on all five, and the other parts on the first two.
  --match REGEX   only the cases whose names match
  --route NAME    run with FARSIDE_ROUTE=NAME: shm or tcp
  --limit SECONDS give no case longer than this
  --from DIR      take farside's binaries from DIR instead of building target/release
  --host-alone    run without farside, to see how the host itself does
END
}

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=$(realpath "$HERE/../..")
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
source "$HERE/../hosts.sh"
source "$HERE/../options.sh"
source "$HERE/case.sh"
source "$HERE/own.sh"
source "$HERE/mpich.sh"
source "$HERE/mpi4py.sh"

PARTS=(own mpich pool mpi4py)
HOST_ALONE=false MATCH=. LIMIT=86400 ROUTE='' binaries='' hosts=()
flag_host-alone() { HOST_ALONE=true; }
option_host() { is_among "$1" "${HOSTS[@]}" && hosts+=("$1"); }
option_route() { is_among "$1" shm tcp && ROUTE=$1; }
option_match() { MATCH=$1; }
option_limit() { [[ $1 =~ ^[1-9][0-9]*$ ]] && LIMIT=$1; }
option_from() { binaries=$1; }
read_options "$@"
((${#parts[@]})) || parts=("${PARTS[@]}")

# Holds this run's logs, and copies of the binaries that a rebuild cannot change under it.
mkdir -p "$TARGET/mpi-tests" && RUN=$(mktemp -d "$TARGET/mpi-tests/run.XXXX") || exit
FARSIDE=$RUN/bin
trap 'rm -rf "$FARSIDE"; rmdir --ignore-fail-on-non-empty "$RUN"' EXIT
trap 'exit 130' INT TERM

take_binaries() {
    if [[ -z $binaries ]]; then
        binaries=$TARGET/release
        (cd "$ROOT" && cargo build --release && cargo build --release --example stencil) || return
    fi
    mkdir "$FARSIDE" && cp "$binaries"/{libfarside_mpi.so,farside,examples/stencil} "$FARSIDE"
}

run_parts() {
    local part host chosen before_passed before_failed start totals=()
    for part in "${parts[@]}"; do
        chosen=(mpich openmpi)
        [[ $part == own ]] && chosen=("${HOSTS[@]}")
        ((${#hosts[@]})) && chosen=("${hosts[@]}")
        for host in "${chosen[@]}"; do
            before_passed=$PASSED before_failed=$FAILED start=$SECONDS
            prepare "install $host" use_host "$host" && "part_$part"
            totals+=("$part" "$host" $((PASSED - before_passed)) $((FAILED - before_failed)) $((SECONDS - start)))
        done
    done
    echo
    printf '%-7s %-15s %4d ok %4d not ok %5d s\n' "${totals[@]}"
}

if $HOST_ALONE || prepare "build farside" take_binaries; then
    run_parts
fi
conclude
