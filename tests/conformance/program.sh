# shellcheck shell=bash
# Source this file from bash, for the suites that run the conformance cases somewhere else.

# Builds the conformance suite and prints its path. With any narrower choice of packages their
# dependencies would have other features, and what `cargo test` has built would be compiled again.
conformance_program() {
    cargo test --manifest-path "$(dirname "${BASH_SOURCE[0]}")/Cargo.toml" --workspace --test conformance \
        --no-run --message-format json-render-diagnostics |
        sed -nE 's|.*"executable":"([^"]+/conformance-[^"/]+)".*|\1|p' | grep .
}
