#!/bin/sh
# Answers as Docker's client does, runs nothing, and records its calls in the folder DOCKER_CONFIG.
echo "$@" >>"$DOCKER_CONFIG/calls"
for last; do :; done
case "$1" in --config=*) shift 2 ;; esac
case "$1" in
info)
  [ -e "$DOCKER_CONFIG/hung" ] && exec sleep 600
  if [ -e "$DOCKER_CONFIG/engine" ]; then
    echo '{"ServerVersion": "27.0.1", "MemoryLimit": true, "CpuCfsQuota": true,'
    echo '"SecurityOptions": ["'"$(cat "$DOCKER_CONFIG/engine")"'"]}'
  else
    echo '{"ServerVersion": "", "ServerErrors": ["Cannot connect to the Docker daemon"]}'
  fi
  ;;
images)
  [ -e "$DOCKER_CONFIG/pulled" ] || exit 0
  echo '{"ID": "0", "Repository": "big", "Tag": "1", "Digest": "<none>", "Size": "1e+03MB"}'
  for n in $(seq 60); do
    echo '{"ID": "'$n'", "Repository": "app", "Tag": "'$n'", "Digest": "<none>", "Size": "'$n'.5MB"}'
  done
  ;;
context) echo unix:///engine.sock ;;
image)
  [ "$last" != docker.io/library/slow:1 ] && [ -e "$DOCKER_CONFIG/pulled" ] && echo 'sha256:abc {}'
  ;;
pull)
  [ "$last" = docker.io/library/slow:1 ] && exec sleep 600
  if rmdir "$DOCKER_CONFIG/outage" 2>/dev/null; then
    echo "Error response from daemon: received unexpected HTTP status: 503" >&2 && exit 1
  fi
  touch "$DOCKER_CONFIG/pulled"
  ;;
create) cp env "$DOCKER_CONFIG/env" ;;
rm) [ ! -e "$DOCKER_CONFIG/stuck" ] ;;
start) echo hello && exit 7 ;;
container) echo '{"Status": "exited", "Running": false, "ExitCode": 7, "OOMKilled": false}' ;;
esac
