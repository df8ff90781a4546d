#!/bin/sh
# Tells a Spark executor which GPUs are its own: those that its node has put in CUDA_VISIBLE_DEVICES.
# With MOHAIR_GPU_ADDRESSES=ordinals it counts them from 0, as CUDA does inside the container.
set -f
IFS=,
addresses= ordinal=0
for device in $CUDA_VISIBLE_DEVICES; do
    case ${MOHAIR_GPU_ADDRESSES:-devices} in
        devices) address=$device ;;
        ordinals) address=$ordinal ;;
        *) echo "MOHAIR_GPU_ADDRESSES is $MOHAIR_GPU_ADDRESSES, and must be devices or ordinals" >&2; exit 2 ;;
    esac
    addresses="${addresses:+$addresses, }\"$address\""
    ordinal=$((ordinal + 1))
done
printf '{"name": "gpu", "addresses": [%s]}\n' "$addresses"
