# shellcheck shell=bash
# What each part of `tests/run sanitize` installs and builds, and its cases.

CARGO_FUZZ_VERSION=0.13.2
TRIPLE=$(rustc --print host-tuple)
OWN=(--locked --manifest-path "$SANITIZE/Cargo.toml" --target-dir "$OUT" --workspace --no-default-features)
# The other two members are farside's own source, which is linted where it lives.
CLIPPY=(cargo clippy "${OWN[@]}" --exclude modelled-core --exclude modelled-shm --no-deps)

prepare_lint() {
    if $PREPARE; then "${CLIPPY[@]}" -- -D warnings; fi
}

cases_of_lint() {
    check "formatting" cargo fmt --manifest-path "$SANITIZE/Cargo.toml" --all --check
    check "clippy" "${CLIPPY[@]}" -- -D warnings
}

prepare_models() { cargo build "${OWN[@]}"; }

cases_of_models() {
    local name depth
    for name in $("$OUT/debug/farside-models" --list); do
        # A weakened ordering must show even in the short search.
        depth=(--deep)
        if $QUICK || [[ $name == *::fails_with::* ]]; then depth=(); fi
        check "model $name" "$OUT/debug/farside-models" "${depth[@]}" "$name"
    done
}

prepare_seeded() { prepare_models; }

cases_of_seeded() {
    local target runs=200000
    if $QUICK; then runs=5000; fi
    for target in $("$OUT/debug/seeded" --list); do
        check "seeded $target" "$OUT/debug/seeded" "$target" "$runs"
    done
}

install_cargo_fuzz() {
    cargo install --quiet --debug --locked --target-dir "$OUT/tools" "cargo-fuzz@$CARGO_FUZZ_VERSION" --root "$1"
}

# The sanitizers are unstable options, which RUSTC_BOOTSTRAP lets a stable compiler take.
prepare_fuzz() {
    debian_packages g++ llvm && once "cargo-fuzz-$CARGO_FUZZ_VERSION" install_cargo_fuzz &&
        RUSTC_BOOTSTRAP=1 "$CACHE/cargo-fuzz-$CARGO_FUZZ_VERSION/bin/cargo-fuzz" build \
            --fuzz-dir "$SANITIZE/fuzz" --target "$TRIPLE" --target-dir "$OUT"
}

# fuzz PROGRAM CORPUS OPTION...: runs it, and notes how far it got.
fuzz() {
    local TIMEFORMAT='cpu %0U'
    set -o pipefail
    mkdir -p "$2"
    { time "$@" -max_len=1024 -len_control=0 -malloc_limit_mb=64 -rss_limit_mb=2048 -timeout=120 \
        -print_final_stats=1; } 2>&1 |
        awk '{ print } / cov: / { edges = $4 } /number_of_executed_units/ { runs = $2 } /^cpu / { cpu = $2 }
            END { printf "note: %s inputs in %s s of a core, %s edges\n", runs, cpu, edges }'
}
export -f fuzz

# A corpus stays for the next run, and an input that fails goes beside the log.
cases_of_fuzz() {
    local files=("$SANITIZE"/fuzz/fuzz_targets/*.rs) file target
    # shellcheck disable=SC2034 # `check` reads it.
    JOBS=${#files[@]}
    for file in "${files[@]}"; do
        target=$(basename "$file" .rs)
        check "fuzz $target" bash -c 'fuzz "$@"' fuzz "$OUT/$TRIPLE/release/$target" "$OUT/corpus/$target" \
            -artifact_prefix="$RUN/$target-" -max_total_time="$FUZZ_SECONDS"
    done
}

# The standard library's source: rustup's, or without its server conda-forge's copy of this release's.
use_rust_source() {
    local release
    rustup component add rust-src 2>/dev/null && return
    release=$(rustc --version | cut -d' ' -f2)
    once "rust-src-$release" conda_prefix "--no-deps rust-src=$release" &&
        export __CARGO_TESTS_ONLY_SRC_ROOT=$CACHE/rust-src-$release/lib/rustlib/src/rust/library
}

# build_conformance SANITIZER [CARGO_OPTION...]: sets CONFORMANCE to the program.
build_conformance() {
    debian_packages llvm || return
    CONFORMANCE=$(RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=$1 cargo test --locked --no-run "${@:2}" \
        --manifest-path "$ROOT/Cargo.toml" -p farside-conformance --test conformance \
        --target "$TRIPLE" --target-dir "$OUT" --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p') && [[ -x $CONFORMANCE ]]
}

prepare_address() { build_conformance address; }

# ThreadSanitizer must see the standard library's synchronization too.
prepare_thread() { use_rust_source && build_conformance thread -Zbuild-std --features through-libc; }

# conformance SANITIZER VARIABLE=VALUE...: every case but those that left-out.txt gives a reason for.
conformance() {
    local name left_out
    left_out=$(awk -v tool="$1" '$1 == tool || $1 == "both" { print $2 }' "$SANITIZE/left-out.txt")
    for name in $("$CONFORMANCE" --list --format terse | sed -n 's/: test$//p'); do
        if ! grep -qxF "${name%::*}" <<<"$left_out"; then
            check "$1 $name" env CONFORMANCE_SECONDS=1800 "${@:2}" "$CONFORMANCE" --exact "$name"
        elif wanted "$1 $name"; then
            echo "left out: $1 $name (see tests/sanitize/left-out.txt)"
        fi
    done
}

# Some cases ask for more memory than there is, which must be an error and no abort, and one has a rank
# die of a bad address. Any other that does so still fails its case.
SANITIZER_OPTIONS=allocator_may_return_null=1:handle_segv=0

# Leaks are not looked for: a process keeps its peers and lanes for good, and several cases forget
# values on purpose.
cases_of_address() { conformance address ASAN_OPTIONS="$SANITIZER_OPTIONS:detect_leaks=0"; }

cases_of_thread() {
    local options=$SANITIZER_OPTIONS:halt_on_error=1:atexit_sleep_ms=0
    conformance thread TSAN_OPTIONS="$options:suppressions='$SANITIZE/thread-suppressions.txt'"
}

prepare_stress() { "$ROOT/tests/run" stress --prepare; }

cases_of_stress() { check "stress" "$ROOT/tests/run" stress --quick; }
