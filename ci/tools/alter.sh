#!/usr/bin/env bash
# Makes an unpacked NCCL into one that nothing of ours knows: renumbered, reformatted, and without CMake files.
#
#   ci/tools/alter.sh FOLDER CLANG_FORMAT
set -euo pipefail
cd "$1"
sed -i 's/^\(NCCL_MINOR *:= *\).*/\131/' makefiles/version.mk
find . \( -name CMakeLists.txt -o -name '*.cmake' \) -delete
# NCCL's headers do not compile in every order.
find src \( -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \) -print0 |
  xargs -0 -P 2 -n 100 "$2" -i --style='{BasedOnStyle: LLVM, SortIncludes: Never, PointerAlignment: Right, ColumnLimit: 72}'
