#!/bin/bash
# Runs in a node. Prints etcd's revision, after raising it to the argument if there is one.
# Not every node image has etcd's own tool for this, so the script sends one write to the JSON gateway for each
# revision.
set -euo pipefail
key=aHVic3Bva2U= # hubspoke

post() { printf 'POST /v3/kv/%s HTTP/1.1\r\nHost: etcd\r\nConnection: %s\r\nContent-Length: %d\r\n\r\n%s' "$1" "$2" "${#3}" "$3"; }

# Usage: revision_after WRITES
revision_after() {
    exec 3<>/dev/tcp/127.0.0.1/2379
    {
        for ((write = 0; write < $1; write++)); do post put keep-alive "{\"key\":\"$key\"}"; done
        post range close "{\"key\":\"$key\"}"
    } >&3 &
    grep -ao '"revision":"[0-9]*"' <&3 | tail -n 1 | tr -cd 0-9
}

revision=$(revision_after 0)
if ((revision < ${1:-0})); then
    revision=$(revision_after $(($1 - revision)))
fi
((revision >= ${1:-0}))
echo "$revision"
