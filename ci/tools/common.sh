# shellcheck shell=bash
# Shared by the scripts in ci/, which source it from the repository's root.

export CARGO_TARGET_DIR=$PWD/target
cli=$CARGO_TARGET_DIR/debug/cargo-nccl
tools=$CARGO_TARGET_DIR/test-tools

have() { command -v "$1" >/dev/null; }
say() { printf '%12s %s\n' "$1" "$2" >&2; }

# The suite's tests that are ignored for this reason, as MODULE::NAME.
ignored_tests() {
  awk -v reason="#[ignore = \"$1" 'found { sub(/\(.*/, "", $2); print module "::" $2 }
    { found = index($0, reason) == 1; module = FILENAME; gsub(/.*\/|\.rs$/, "", module) }' crates/cargo-nccl/tests/suite/*.rs
}

fail() {
  printf 'error: %s\nfix: %s\n' "$1" "$2" >&2
  exit 1
}

# json_field NAME < JSON
json_field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }

# doctor_says SUBJECT: what `doctor` found. Fails if that is a problem.
doctor_says() {
  { "$cli" doctor --quiet --json 2>/dev/null || true; } | python3 -c '
import json, sys
check = next(c for c in json.load(sys.stdin)["checks"] if c["subject"] == sys.argv[1])
print(check["detail"]) if check["status"] == "ok" else sys.exit(1)' "$1"
}

cuda_root() { dirname "$("$cli" plan --quiet --json --arch 90 | json_field cuda_include)"; }

llvm_bin() {
  local clang
  clang=$(doctor_says clang)
  dirname "$(realpath "${clang% (LLVM*}")"
}

has_conda() { have micromamba || have mamba || have conda; }
can_apt() { have apt-get && { ((EUID == 0)) || have sudo; }; }

# apt_install WHAT_AND_LICENCE PACKAGE...
apt_install() {
  can_apt || fail "${*:2} must be installed, and apt cannot be used here" "install them with your package manager"
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  say Installing "${*:2} through apt: $1"
  # One source that cannot be reached need not stop the install.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${@:2}" >/dev/null
}

# conda_install FOLDER PACKAGE...
conda_install() {
  [[ -e $1/installed ]] && return
  local client
  client=$(command -v micromamba || command -v mamba || command -v conda) ||
    fail "${*:2} come from conda-forge" "install micromamba, mamba or conda"
  say Installing "${*:2} from conda-forge, each under its own licence"
  rm -rf "$1"
  "$client" create --yes --quiet --override-channels --channel conda-forge --prefix "$1" "${@:2}" >&2 ||
    fail "${*:2} could not be installed" "run \`$client create -c conda-forge --dry-run -n trial ${*:2}\` to see why"
  touch "$1/installed"
}

# pip_install FOLDER WHAT_AND_LICENCE ARGUMENT...
pip_install() {
  [[ -e $1/installed && $(<"$1/installed") == "${*:3}" ]] && return
  say Installing "${*:3} through pip: $2"
  rm -rf "$1"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-compile --no-warn-conflicts --target "$1" "${@:3}" >&2
  echo "${*:3}" >"$1/installed"
}

install_cuobjdump() {
  pip_install "$tools/cuobjdump" "under NVIDIA's CUDA Toolkit licence" \
    nvidia-cuda-cuobjdump==13.5.76 nvidia-cuda-nvdisasm==13.5.76
}
