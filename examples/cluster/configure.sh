#!/usr/bin/env bash
# Writes the configuration of an sccache cluster into a new folder, with new secrets.
#
#   configure.sh FOLDER SCHEDULER_ADDRESS SCHEDULER_URL SERVER_ADDRESS...
#
# An address is IP:PORT. Each server keeps its files in the folder DATA, which is /var/cache unless set.
set -euo pipefail
(($# >= 4)) || { sed -n '4s/^# */usage: /p' "$0" >&2 && exit 1; }
folder=$1
declare -A values=([SCHEDULER]=$2 [SCHEDULER_URL]=$3 [DATA]=${DATA:-/var/cache})
values[CLIENT_TOKEN]=$(sccache-dist auth generate-shared-token)
values[SERVER_KEY]=$(sccache-dist auth generate-jwt-hs256-key)

# fill TEMPLATE NAME
fill() {
  local text name
  text=$(<"$(dirname "$0")/$1.toml")
  for name in "${!values[@]}"; do text=${text//"@$name@"/"${values[$name]}"}; done
  printf '%s\n' "$text" >"$folder/$2.toml"
}

umask 077
mkdir "$folder"
fill scheduler scheduler
fill client client
number=0
for address in "${@:4}"; do
  number=$((number + 1))
  values[SERVER]=$address
  values[NUMBER]=$number
  values[SERVER_TOKEN]=$(sccache-dist auth generate-jwt-hs256-server-token --config "$folder/scheduler.toml" --server "$address")
  fill server "server-$number"
done
