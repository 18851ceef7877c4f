#!/bin/sh
# Prometheus's configuration cannot read variables, so this hands it the key and the scheme in files.
set -eu
umask 077
folder=${TMPDIR:-/tmp}/fanin-scrape
mkdir -p "$folder"
cat "$(dirname "$0")/prometheus.yml" >"$folder/prometheus.yml"

if [ -n "${SCRAPE_KEY_FILE:-}" ]; then
    cat "$SCRAPE_KEY_FILE"
else
    printf %s "${SCRAPE_KEY:-none}" # a service with no keys ignores it
fi >"$folder/key"
printf '[{"targets": ["%s"%s], "labels": {"__scheme__": "%s"}}]\n' \
    "$SCRAPE_ADDRESS" "${SCRAPE_REPLICA:+, \"$SCRAPE_REPLICA\"}" "http${SCRAPE_TLS:+s}" >"$folder/targets.json"

exec prometheus --config.file="$folder/prometheus.yml" "$@"
