#!/usr/bin/env bash
# usage: build.sh NCCL_PREFIX CUDA_ROOT LLVM_BIN OUT_DIR
# Links kernel.cu against the bitcode, takes it through ptxas, and builds the program that runs it.
set -euo pipefail
nccl=$1 cuda=$2 llvm=$3 out=$4
here=$(dirname "$0")

# clang's CUDA prelude includes two headers that are not needed and may be missing.
mkdir -p "$out/empty"
touch "$out/empty/texture_fetch_functions.h" "$out/empty/curand_mtgp32_kernel.h"
"$llvm/clang" -c -emit-llvm -O1 -std=gnu++17 -x cuda --cuda-device-only --cuda-gpu-arch=sm_90 \
  --cuda-path="$cuda" -Wno-unknown-cuda-version -idirafter "$out/empty" -D_NV_RSQRT_SPECIFIER= \
  -D__clang_llvm_bitcode_lib__ -I"$nccl/include" -isystem "$cuda/include/cccl" \
  "$here/kernel.cu" -o "$out/kernel.bc"

# --override makes the library's definitions win over those that the header gave the kernel.
"$llvm/llvm-link" "$out/kernel.bc" --override "$nccl/lib/libnccl_device.bc" |
  "$llvm/opt" --passes='internalize,default<O2>' -internalize-public-api-list=reverse |
  "$llvm/llc" -mcpu=sm_90 -mattr=+ptx87 -o "$out/kernel.ptx"
"$cuda/bin/ptxas" -arch=sm_90 "$out/kernel.ptx" -o "$out/kernel.cubin"

c++ -std=c++17 -I"$nccl/include" -I"$cuda/include" "$here/main.cc" -o "$out/run-kernel" \
  -L"$nccl/lib" -L"$cuda/lib" -L"$cuda/lib64" -lnccl -lcudart_static -ldl -lrt -lpthread
