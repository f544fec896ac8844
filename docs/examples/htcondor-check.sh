#!/bin/sh
# Prints two attributes for the machine's ClassAd. It runs outside any job, so no job's variables count.
if report=$(/opt/site/envkit/bin/envkit compare /opt/site/head.json /opt/site/env 2>&1); then
    echo 'EnvkitOK = True'
else
    echo 'EnvkitOK = False'
fi
echo "EnvkitReason = \"$(printf '%s\n' "$report" | grep -m 1 '^error' | tr -d '"\\')\""
