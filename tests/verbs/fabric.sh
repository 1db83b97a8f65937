# shellcheck shell=bash disable=SC2034
# What the verbs suite and its benchmark share. Source this file from bash, after ../hosts.sh.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# The products lie apart from the default build's, which would otherwise gain the route unasked.
# What they are made from is shared with it.
VERBS_TARGET=${CARGO_TARGET_DIR:-$ROOT/target}/verbs
VERBS_BUILD=${CARGO_BUILD_BUILD_DIR:-${VERBS_TARGET%/*}}

# with_verbs CARGO_COMMAND [ARGUMENT...]: installs what the bindings need first.
with_verbs() {
    if command -v dpkg-query >/dev/null; then
        debian_packages cmake libclang-dev ibverbs-providers || return
    fi
    (cd "$ROOT" && CARGO_TARGET_DIR=$VERBS_TARGET CARGO_BUILD_BUILD_DIR=$VERBS_BUILD cargo "$@")
}

# port FARSIDE: prints the port that this build of `farside` would use here, or fails.
port() {
    "$1" info | sed -nE 's/^ +verbs +available: //p' | grep .
}

# on_fabric FARSIDE DIR COMMAND...: runs COMMAND here if there is an active port, and else in the guest.
on_fabric() {
    if port "$1" >/dev/null; then
        "${@:3}"
    else
        echo "no RDMA port is active here, so this runs on soft-RoCE in an emulated guest" >&2
        "$ROOT/tests/verbs/guest" "${@:2}"
    fi
}
