#!/bin/sh
# Usage: pull REVISION [FLAG...]. Fetches it into a clone that outlives the command, and prints its ID and its files.
set -e
git init --quiet /tmp/clone
cd /tmp/clone
git fetch --quiet http://apps.git.svc/apps.git "$@"
git checkout --quiet FETCH_HEAD
git fsck --no-dangling
git rev-parse HEAD
git grep ''
