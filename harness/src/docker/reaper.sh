#!/bin/sh
# Waits on a pipe from the process that owns a run. If the pipe closes without a message, that process has died, and
# this script removes the run's resources.
# Usage: reaper.sh RUN_ID RUN_DIRECTORY docker|podman
trap '' HUP INT TERM
read -r _ && exit 0

filter=label=hubspoke.run=$1
cli=$3
quiet=0
# Docker completes requests that the owner had already sent, so one empty listing is not enough.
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
