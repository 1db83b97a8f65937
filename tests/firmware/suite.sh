# shellcheck shell=bash source-path=SCRIPTDIR
# `tests/run firmware`: builds the images, and runs each part against them in QEMU.
set -uo pipefail

usage() {
    cat <<END
usage: tests/run firmware [--quick] [--prepare] [--part NAME]...

Checks the firmware in QEMU. The parts, all of them by default:

  targets      the core builds for five bare-metal targets
  lint         the firmware's own workspace is formatted, and passes clippy
  images       sizes, stack and instruction counts; both boards; faults; strangers; the C library
  demo         the demonstration
  conformance  the conformance suite through each front end, with rings that force back-pressure
  minimal      those of its cases that need only rings and integers, on the minimal image
  mpi          C programs on MPICH, through each front end

  --quick      a sample of the conformance cases, only the targets that no image has, and no MPI
  --prepare    install and build what the parts need, and run no case
END
}

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
cd "$HERE/../.." || exit
source "$HERE/../options.sh"
source "$HERE/emulator.sh"
source "$HERE/../conformance/program.sh"
PARTS=(targets lint images demo conformance minimal mpi)
RISCV=riscv32imac-unknown-none-elf
DEMO=(--manifest-path firmware-demo/Cargo.toml --target-dir firmware-demo/target)
TOOLS=firmware-demo/target/debug

read_options "$@"
! $PREPARE || parts+=(targets lint prepare)
if ((${#parts[@]} == 0)); then
    parts=(targets lint images demo conformance minimal)
    $QUICK || parts+=(mpi)
fi

PASSED=0 FAILED=0 LOG=$(mktemp)
trap 'rm -f "$LOG"' EXIT

# check NAME COMMAND...: one test.
check() {
    if "${@:2}" >"$LOG" 2>&1; then
        echo "test $1 ... ok" && ((++PASSED))
    else
        cat "$LOG" && echo "test $1 ... FAILED" && ((++FAILED)) && false
    fi
}

# harness COMMAND...: the tests of a libtest program. It fails if it runs none.
harness() {
    local passed failed
    "$@" --test-threads 1 2>&1 | tee "$LOG" | grep -v '^test result'
    read -r passed failed < <(awk '/^test result/ {print $4, $6}' "$LOG")
    ((PASSED += ${passed:-0}, FAILED += ${failed:-1} + (${passed:-0} + ${failed:-1} == 0)))
}

# conformance IMAGE FILTER...: the cases that match any filter. They take turns on one device.
conformance() {
    local program filter
    program=$(conformance_program 2>/dev/null) || check "build the conformance suite" conformance_program || return
    for filter in "${@:2}"; do
        harness "$TOOLS/emulate" --quiet --image "$1" "$program" "$filter"
    done
}

part_targets() {
    local target targets=(thumbv6m-none-eabi riscv64gc-unknown-none-elf aarch64-unknown-none)
    $QUICK || targets+=(thumbv7em-none-eabi "$RISCV")
    for target in "${targets[@]}"; do
        check "the core builds for $target" env CARGO_PROFILE_DEV_OPT_LEVEL=0 \
            .ci/bare-metal "$target" build --locked -p farside-core -p farside-device
    done
}

part_lint() {
    local deny=(-- -D warnings)
    check "formatting" cargo fmt --manifest-path firmware-demo/Cargo.toml --all --check
    check "clippy on the tools" cargo clippy --locked "${DEMO[@]}" -p farside-emulator -p farside-firmware-tests "${deny[@]}"
    check "clippy on RISC-V" env CARGO_BUILD_TARGET=$RISCV cargo clippy --locked "${DEMO[@]}" -p firmware-demo -p farside-target "${deny[@]}"
    check "clippy on Cortex-M" env CARGO_BUILD_TARGET=thumbv7em-none-eabi cargo clippy --locked "${DEMO[@]}" --no-default-features --features log "${deny[@]}"
}

part_prepare() {
    local image
    check "install a C compiler for RISC-V" debian_packages gcc-riscv64-unknown-elf
    for image in full cramped minimal cortex-m; do
        check "the $image image boots" "$TOOLS/emulate" --quiet --image $image true
    done
}

part_images() {
    check "install a C compiler for RISC-V" debian_packages gcc-riscv64-unknown-elf
    harness "$TOOLS/firmware-tests"
}

part_demo() {
    check "the demonstration" timeout 300 firmware-demo/run
}

part_conformance() {
    if $QUICK; then
        conformance cramped device:: synchronization::a_fence locks::an_exclusive model::
    else
        conformance cramped ::
    fi
}

part_minimal() {
    local cases=(device::{flavors,element_types,a_window,it_applies} elements::every_pairing)
    $QUICK || cases+=(synchronization::{a_fence,neighbours,test_is} locks::{an_exclusive,locks_are}
        atomicity::{every_ticket,compare_and_swap})
    conformance minimal "${cases[@]}"
}

part_mpi() {
    local program=target/firmware-mpi
    check "build farside and a program for MPICH" build_for_mpi "$program" || return
    # The second gives each rank a node of its own.
    check "MPI through the rings" on_mpi "$program" nic_operations 'unset FARSIDE_NODE'
    # shellcheck disable=SC2016
    check "MPI over TCP" on_mpi "$program" tcp_operations 'export FARSIDE_NODE=$PMI_RANK'
}

build_for_mpi() {
    use_host mpich && cargo build -p farside-mpi -p farside-cli &&
        "${MPICC[@]}" -Wall -Wextra -Werror -o "$1" "$HERE/mpi.c"
}

# on_mpi PROGRAM COUNTER SET-UP: runs three ranks, whose counters must show the route.
# shellcheck disable=SC2016
on_mpi() {
    local said
    said=$(FARSIDE_STATS=1 timeout 300 "$TOOLS/emulate" --quiet --image cramped "${MPIEXEC[@]}" -n 3 \
        bash -c "$3"'; exec target/debug/farside mpi "$0"' "$1" 2>&1) && grep -q "^farside:.*$2" <<<"$said" && return
    echo "$said" && false
}

if check "install QEMU" use_emulator &&
    check "build the tools" cargo build --locked "${DEMO[@]}" -p farside-emulator -p farside-firmware-tests; then
    for part in "${parts[@]}"; do
        echo "== [${SECONDS}s] $part"
        "part_$part"
    done
fi
echo "$PASSED passed, $FAILED failed"
((PASSED > 0 && FAILED == 0))
