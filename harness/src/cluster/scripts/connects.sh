#!/bin/sh
# Runs in a node, where a connection attempt is much cheaper than from outside. Usage: ADDRESS/PORT...
# Fails unless each target accepts a connection within half a second.
for target; do
    # shellcheck disable=SC2016  # It is bash's $0.
    timeout 0.5 bash -c 'until : </dev/tcp/$0; do sleep 0.05; done' "$target" 2>/dev/null || {
        echo "nothing answers at $target" >&2
        exit 1
    }
done
