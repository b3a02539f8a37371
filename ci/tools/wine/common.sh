# shellcheck shell=bash
# Builds what runs nccl.dll under Wine. Scripts source it from the repository's root.

# shellcheck source=ci/tools/common.sh
source ci/tools/common.sh

windows=x86_64-pc-windows-gnu
mingw=x86_64-w64-mingw32

install_wine() {
  have $mingw-g++-posix || apt_install "MinGW, under the GPL and permissive licences" g++-mingw-w64-x86-64-posix
  { have wine && have winegcc; } || apt_install "Wine, under the LGPL-2.1" wine wine64 wine64-tools libwine-dev
  [[ -d $(rustc --print target-libdir --target $windows) ]] || rustup target add $windows
  "$cli" toolchain install 13.0 --target $windows >/dev/null
}

# enter_wine FOLDER: keeps Wine's own files there, and Wine quiet.
enter_wine() {
  export WINEPREFIX=$1 WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
  [[ -d $1 ]] || wine wineboot --init
}

# add_random FOLDER: lets the Rust programs in it start.
add_random() { $mingw-gcc -shared ci/tools/wine/random.c -o "$1/bcryptprimitives.dll"; }

# names_in FILE PATTERN: those of CUDA's functions that a DLL imports or looks up.
names_in() { strings "$1" | grep -E "^$2$" | sort -u; }

# relay DLL LINUX_LIBRARY < FUNCTIONS
relay() {
  local work name=${1##*/}
  work=$(mktemp -d)
  sed 's/.*/FORWARD(&)/' >"$work/functions.h"
  sed -E 's/FORWARD.(.*).$/@ stdcall \1() relay_\1/' "$work/functions.h" >"$work/$name.spec"
  winegcc -O1 -shared -I"$work" -DLIBRARY="\"$2\"" ci/tools/wine/relay.c "$work/$name.spec" -ldl -lpthread -o "$work/$name"
  mv "$work/$name.so" "$1"
  rm -r "$work"
}

# add_relays FOLDER: nccl.dll in that folder then calls Linux's CUDA, and so does nccl-conformance.
add_relays() {
  names_in "$1/nccl.dll" '(__)?cuda[A-Z]\w*' | relay "$1/cudart64_13.dll" libcudart.so.13
  names_in "$1/nccl.dll" 'nvml[A-Z]\w*' | relay "$1/nvml.dll" libnvidia-ml.so.1
  grep -ohE '\bcu[A-Z]\w*' crates/nccl-conformance/src/worker/cuda.rs | sort -u | relay "$1/nvcuda.dll" libcuda.so.1
}
