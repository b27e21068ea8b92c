#!/usr/bin/env bash
# Runs a Python for x86-64 Windows under Wine, in the project and on its src/.
#
#     tools/windows.sh -m pytest tests/fused
#
# It needs x86-64 Linux with wine, binutils and micromamba. It sets itself up once under
# $OFFCHIP_PLATFORMS. To Python, the root folder is the drive Z:.
set -euo pipefail
# shellcheck source=tools/emulated.sh
source "$(dirname "$0")/emulated.sh"
home="$platforms/windows"
version=3.12

for program in wine ld micromamba; do
  command -v "$program" > /dev/null || { echo "$0 needs $program on the PATH." >&2; exit 2; }
done
export WINEPREFIX="$home/prefix" WINEDEBUG="${WINEDEBUG:--all}" LC_ALL=C.UTF-8
# Microsoft's own C runtime comes with this Python. Wine's lacks functions that NumPy calls.
native="ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
export WINEDLLOVERRIDES="$native;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d"

install_python() {
  [ -e python/python.exe ] || micromamba create --quiet --yes --root-prefix mamba \
    --prefix "$home/python" --platform win-64 --channel conda-forge "python=$version"
}

# Wine 8 lacks WMI, which Python can do without, and the random numbers that Rust asks for.
fill_the_gaps_in_wine() {
  rm -f python/DLLs/_wmi.pyd
  printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > prng.def
  ld -m i386pep --shared -e 0 prng.def -o python/bcryptprimitives.dll
}

if [ ! -e "$home/ready" ]; then
  mkdir -p "$home"
  (cd "$home"; install_python; fill_the_gaps_in_wine) >&2
  wine wineboot --init >&2
  wine winecfg -v win10 >&2
  touch "$home/ready"
fi
# pip reads markers as this machine's, so what only Windows needs is named here.
site=$(packages "$home" --python-version "$version" --platform win_amd64 colorama psutil)
echo 'import _winapi; del _winapi.CopyFile2  # Wine 8 lacks it' > "$site/sitecustomize.py"

cd "$project"
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX="Z:$home/bytecode" PYTHONPATH="Z:$project/src;Z:$site"
export WINEPATH="Z:$home/python;Z:$home/python/Library/bin"
[[ ${OFFCHIP_CACHE:-} != /* ]] || export OFFCHIP_CACHE="Z:$OFFCHIP_CACHE"
# Under Wine, Python cannot start with a file for its output, so it gets pipes.
{ wine "$home/python/python.exe" "$@" 2>&1 >&3 | cat >&2; } 3>&1 | cat
