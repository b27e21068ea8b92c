# shellcheck shell=bash disable=SC2034
# What arm64.sh and windows.sh share. They source it.

project=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
platforms=$(realpath -m "${OFFCHIP_PLATFORMS:-${XDG_CACHE_HOME:-$HOME/.cache}/offchip-platforms}")

# packages HOME PIP_ARGUMENT...
# Prints a folder with offchip's dependencies and pytest. A new one is made if those have changed.
packages() {
  local home=$1 requirements site
  shift
  requirements=$(python3 -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")
' < "$project/pyproject.toml") || return
  site="$home/site-$(cksum <<< "$requirements" | cut -d " " -f 1)"
  if [ ! -d "$site" ]; then
    rm -rf "$site.partial"
    echo "$requirements" > "$site.txt"
    # coremltools has no wheel for these platforms, so a user's pip builds one too.
    python3 -m pip wheel --quiet --no-deps --no-binary coremltools --wheel-dir "$home/wheels" \
      coremltools >&2 || return
    python3 -m pip install --quiet --no-compile --no-warn-conflicts --target "$site.partial" \
      --only-binary :all: --find-links "$home/wheels" --requirement "$site.txt" \
      hypothesis pytest scipy "$@" >&2 || return
    mv "$site.partial" "$site"
  fi
  echo "$site"
}
