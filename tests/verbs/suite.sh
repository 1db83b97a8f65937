# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# `tests/run verbs`: builds farside with the verbs route, and has parts.sh run where there is a port.
set -uo pipefail

usage() {
    cat <<END
usage: tests/run verbs [OPTION...]

Tests the verbs route on this machine's RDMA port, or if none is active on soft-RoCE in a QEMU guest.

  --quick         a sample of the longer parts, without \`parallel\`
  --part NAME     only this part; may be repeated
                    adapter      streams and paths on their own
                    settings     the choice of port, \`farside info\` and the locked-memory limit
                    conformance  the conformance suite at 2 and 3 ranks
                    user         the same as a user who is not root
                    mpich        MPICH's RMA tests, for each kind of synchronization
                    wire         two ports, and a wire between them that is cut; always in the guest
                    parallel     a sample of the conformance suite on at least two processors
  --match TEXT    only the cases whose names contain TEXT
  --prepare       only install and build what the other options need
END
}

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
PARTS=(adapter settings conformance user mpich wire parallel)
source "$HERE/../hosts.sh"
source "$HERE/../options.sh"
source "$HERE/fabric.sh"

match=''
option_match() { match=$1; }
read_options "$@"
if ((${#parts[@]} == 0)); then
    parts=(adapter settings conformance user mpich wire)
    $QUICK || parts+=(parallel)
fi
wants() { is_among "$1" "${parts[@]}"; }

# Holds copies of the binaries, which a rebuild cannot change under the run.
mkdir -p "$VERBS_TARGET" && run=$(mktemp -d "$VERBS_TARGET/run.XXXX") || exit
trap 'rm -rf "$run/bin"; ((status != 0)) || rm -rf "$run"' EXIT
trap 'exit 130' INT TERM
status=1

# One build for everything, so that each crate is compiled once.
take_binaries() {
    local built
    built=$(with_verbs build --message-format json-render-diagnostics \
        -p farside -p farside-cli -p farside-mpi -p farside-verbs -p farside-conformance \
        --features farside-conformance/verbs --lib --bin farside --example stencil --test device --test conformance) &&
        mkdir "$run/bin" || return
    # Without their debugging information, which the guest would be slow to read.
    local file name
    while read -r file; do
        name=${file##*/}
        strip -o "$run/bin/${name%-*}" "$file" || return
    done < <(printf '%s\n' "$VERBS_TARGET"/debug/{farside,libfarside_mpi.so,examples/stencil}
        grep -oE '"executable":"[^"]*/(device|conformance)-[0-9a-f]+' <<<"$built" | cut -d '"' -f 4)
}

# The guest cannot write outside its own directory, so everything is built before it starts. The
# adapter's unit tests need a build of their own, which --quick spares.
prepare() {
    take_binaries || return
    ! wants mpich || bash "$HERE/parts.sh" --build-mpich "$QUICK" || return
    ! wants adapter || $QUICK || with_verbs test -q -p farside-verbs --features ibverbs
}

# lane PART...: runs those that are wanted, one after another, on the port or in one guest.
lane() {
    local part chosen=() dir=$run/$1 place=(on_fabric "$run/bin/farside")
    for part; do ! wants "$part" || chosen+=("$part"); done
    ((${#chosen[@]})) || return 0
    [[ $1 != wire ]] || place=("$HERE/guest")
    # A lane that never finishes counts as one failure.
    mkdir "$dir" && echo 0 1 >"$dir/score" &&
        GUEST_TIMEOUT=${GUEST_TIMEOUT:-7200} "${place[@]}" "$dir" \
            bash "$HERE/parts.sh" "$run/bin" "$dir/score" "$QUICK" "$match" "${chosen[@]}"
}

if $PREPARE; then
    prepare && "$HERE/guest" --prepare && status=0
    exit "$status"
fi

passed=0 failed=1
if prepare; then
    # Two lanes at once. As a pipeline both are in the foreground, where an interrupt reaches them.
    lane user mpich >"$run/later" 2>&1 | { lane wire; lane adapter settings conformance; }
    cat "$run/later"
    GUEST_CORES=2 lane parallel
    read -r passed failed < <(awk '{ p += $1; f += $2 } END { print p, f }' "$run"/*/score)
fi
((passed + failed)) || echo "no case matches '$match'"
echo "$passed passed, $failed failed"
((passed > 0 && failed == 0)) && status=0
exit "$status"
