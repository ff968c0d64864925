#!/bin/bash
# Formatting, and clippy, which also type-checks every target.
set -euo pipefail

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
