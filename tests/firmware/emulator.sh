# shellcheck shell=bash source-path=SCRIPTDIR
# QEMU for the two boards, fetched on demand. Source this file from bash and call use_emulator.
source "$(dirname "${BASH_SOURCE[0]}")/../hosts.sh"

# unpack_emulator DIR. Unpacked, not installed: that needs no root, and apt would remove a
# backported qemu-utils to make room.
unpack_emulator() (
    packages=(qemu-system-misc qemu-system-arm)
    apt-cache show "${packages[@]}" >/dev/null 2>&1 || as_root apt-get -qq update
    mkdir -p "$1/bin" "$1/debs" && cd "$1/debs" || exit
    {
        printf '%s\n' "${packages[@]}" qemu-system-common
        apt-get -s install --no-install-recommends "${packages[@]}" | awk '$1 == "Inst" {print $2}'
    } | sort -u | xargs apt-get -qq -o APT::Sandbox::User="$(id -un)" download || exit
    for deb in *.deb; do dpkg -x "$deb" "$1" || exit; done
    rm -r "$1/debs"
    libraries=$(gcc -print-multiarch)
    for program in qemu-system-riscv32 qemu-system-arm; do
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
            "$1/usr/lib/$libraries:$1/lib/$libraries" "$1/usr/bin/$program" >"$1/bin/$program"
        chmod +x "$1/bin/$program"
    done
)

use_emulator() {
    command -v qemu-system-riscv32 >/dev/null && command -v qemu-system-arm >/dev/null && return
    once qemu-boards unpack_emulator && export PATH=$CACHE/qemu-boards/bin:$PATH
}
