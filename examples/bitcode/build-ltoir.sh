#!/usr/bin/env bash
# usage: build-ltoir.sh OUT_DIR, after `eval "$(cargo nccl env PREFIX)"`
# Links kernel.cu against the LTO-IR. build.sh makes the program that runs it.
set -euo pipefail
out=$1
mkdir -p "$out"
nvcc -std=c++17 -rdc=true -gencode=arch=compute_90,code=lto_90 --expt-relaxed-constexpr --extended-lambda \
  -c "$(dirname "$0")/kernel.cu" -o "$out/kernel.o"
nvcc -arch=sm_90 -dlink -dlto -cubin "$out/kernel.o" "$NCCL_INCLUDE_DIR/../lib/libnccl_device.ltoir" -o "$out/kernel.cubin"
