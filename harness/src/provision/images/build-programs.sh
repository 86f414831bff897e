#!/bin/sh
# Usage: build-programs.sh DIR PROGRAM...
# Builds static programs from the workspace in DIR, and puts them into DIR/out.
set -eu
cd "$1"
shift
# With an explicit target, the flag does not apply to procedural macros, which cannot be linked statically.
target=$(rustc --print host-tuple)
flags=
for program in "$@"; do flags="$flags --bin $program"; done
# shellcheck disable=SC2086 # The flags are separate words.
RUSTFLAGS="-C target-feature=+crt-static" cargo build --quiet --locked --release --target "$target" --target-dir target \
  --package hubspoke-cli $flags
mkdir out
for program in "$@"; do cp "target/$target/release/$program" out; done
