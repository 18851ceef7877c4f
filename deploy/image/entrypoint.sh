#!/bin/sh
# Links the image's kernels into the cache, which may be empty or an older image's, and then becomes `fanin`.
set -eu
kernels=$(cd "$(dirname "$0")/kernels" && pwd)

mkdir -p "$FANIN_KERNEL_CACHE"
if [ ! -w "$FANIN_KERNEL_CACHE" ]; then
    echo "fanin: user $(id -u) cannot write the kernel cache $FANIN_KERNEL_CACHE; mount a writable volume there" >&2
    exit 1
fi
# Another container may be compiling into the same cache.
find "$FANIN_KERNEL_CACHE/" -ignore_readdir_race -maxdepth 1 -xtype l -lname "$kernels/*" -delete
find "$kernels" -type f -exec ln -sf -t "$FANIN_KERNEL_CACHE" {} +
exec fanin "$@"
