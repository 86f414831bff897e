#!/bin/sh
# Waits on a pipe from a run's owner. If the pipe closes unannounced, the owner died: remove what the run had.
# Usage: reaper.sh RUN_ID RUN_DIRECTORY docker|podman
trap '' HUP INT TERM
read -r _ && exit 0

filter=label=hubspoke.run=$1
cli=$3
quiet=0
# Docker finishes requests that the owner had already sent, so one empty look is not enough.
for _ in $(seq 60); do
  containers=$("$cli" ps --all --quiet --filter "$filter")
  networks=$("$cli" network ls --quiet --filter "$filter")
  volumes=$("$cli" volume ls --quiet --filter "$filter")
  if [ -z "$containers$networks$volumes" ]; then quiet=$((quiet + 1)); else quiet=0; fi
  [ "$quiet" -ge 10 ] && break
  echo "$containers" | xargs -r "$cli" rm --force --volumes
  echo "$networks" | xargs -r "$cli" network rm
  echo "$volumes" | xargs -r "$cli" volume rm
  sleep 1
done
rm -rf "$2"
