# shellcheck shell=bash source-path=SCRIPTDIR
# `tests/run verbs`: builds farside with the verbs route, and has parts.sh run where there is a port.
set -uo pipefail

usage() {
    cat <<END
usage: tests/run verbs [OPTION...]

Tests the verbs route on this machine's RDMA port, or if none is active on soft-RoCE in a QEMU guest.

  --quick         a sample of the longer parts
  --part NAME     only this part; may be repeated
                    adapter      streams and paths on their own
                    settings     the choice of port, \`farside info\` and the locked-memory limit
                    conformance  the conformance suite at 2 and 3 ranks
                    user         the same as a user who is not root
                    mpich        MPICH's RMA tests, for each kind of synchronization
  --match TEXT    only the cases whose names contain TEXT
END
}

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$HERE/../hosts.sh"
source "$HERE/fabric.sh"

refuse() {
    echo "tests/run verbs: $1" >&2
    usage >&2
    exit 2
}

quick=false match='' parts=()
while (($#)); do
    case $1 in
    --quick) quick=true ;;
    --part | --match)
        (($# > 1)) || refuse "$1 needs a value"
        case $1 in
        --part) [[ $2 =~ ^(adapter|settings|conformance|user|mpich)$ ]] && parts+=("$2") ;;
        --match) match=$2 ;;
        esac || refuse "'$2' is not a valid part"
        shift
        ;;
    -h | --help) usage && exit ;;
    *) refuse "unknown option '$1'" ;;
    esac
    shift
done
((${#parts[@]})) || parts=(adapter settings conformance user mpich)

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
        --features farside-conformance/verbs --lib --bins --example stencil --test device --test conformance) &&
        mkdir "$run/bin" || return
    # Without their debugging information, which the guest would be slow to read.
    local file name
    while read -r file; do
        name=${file##*/}
        strip -o "$run/bin/${name%-*}" "$file" || return
    done < <(printf '%s\n' "$VERBS_TARGET"/debug/{farside,libfarside_mpi.so,examples/stencil}
        grep -oE '"executable":"[^"]*/(device|conformance)-[0-9a-f]+' <<<"$built" | cut -d '"' -f 4)
}

# The guest cannot write outside this run's directory, so everything is built before it starts.
if take_binaries && { [[ " ${parts[*]} " != *" mpich "* ]] || bash "$HERE/parts.sh" --build-mpich; } &&
    { [[ " ${parts[*]} " != *" adapter "* ]] || with_verbs test -q -p farside-verbs --features ibverbs; }; then
    GUEST_TIMEOUT=${GUEST_TIMEOUT:-3600} on_fabric "$run/bin/farside" "$run" \
        bash "$HERE/parts.sh" "$run/bin" "$quick" "$match" "${parts[@]}"
    status=$?
fi
# parts.sh has given the closing line, unless it never finished.
[[ -e $run/finished ]] || { echo "the suite did not finish" && echo "0 passed, 1 failed" && status=1; }
exit "$status"
