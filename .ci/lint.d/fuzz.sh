#!/bin/bash
# The fuzz target, which is outside the workspace. Checking it needs neither libFuzzer's C++ nor nightly Rust.
set -euo pipefail

cargo fmt --manifest-path fuzz/Cargo.toml --check
# The workspace's versions, so that what it has compiled is reused.
cp Cargo.lock fuzz/Cargo.lock
cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features --target-dir "${CARGO_TARGET_DIR:-target}" -- -D warnings
