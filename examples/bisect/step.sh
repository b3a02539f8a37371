#!/usr/bin/env bash
# One step of `git bisect run step.sh COMMAND...` in a clone of NCCL: builds the commit, and runs COMMAND on it.
# The NCCL_SRC_* variables say how to build.
set -euo pipefail
prefix=$(git rev-parse --absolute-git-dir)/nccl-bisect
# With 125, git passes over a commit that does not build, or that is of another release than the donor.
cargo-nccl build --source-dir . --prefix "$prefix" || exit 125
eval "$(cargo-nccl env "$prefix")"
# git would stop at the status of a crash.
LD_PRELOAD=$prefix/lib/libnccl.so.2 "$@" || exit 1
