#!/usr/bin/env bash
# Runs a Python for ARM64 Linux under qemu, in the project and on its src/.
#
#     tools/arm64.sh -m pytest tests/fused
#
# It needs Debian on x86-64. It sets itself up once under $OFFCHIP_PLATFORMS, and installs nothing
# elsewhere. The processor poses as a Neoverse N1.
set -euo pipefail
# shellcheck source=tools/emulated.sh
source "$(dirname "$0")/emulated.sh"
home="$platforms/arm64"

unpack_python_and_qemu() {
  mkdir -p {lists,archives}/partial
  : > status
  local apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=amd64
    -o Dir::Cache="$home" -o Dir::State::Lists="$home/lists" -o Dir::State::status="$home/status"
    -o APT::Sandbox::User="$(id -un)"
  )
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
  "${apt[@]}" download qemu-user-static:amd64
  for package in archives/*.deb qemu*.deb; do
    dpkg -x "$package" root
  done
  rm -r lists archives ./*.deb
  # An absolute link would lead out to this machine's own files.
  find root -type l -lname '/*' | while read -r link; do
    ln -sfn "$home/root$(readlink "$link")" "$link"
  done
}

# qemu looks for a file under root/ first. ONNX Runtime crashes on an x86 host's own description.
describe_the_processor() {
  mkdir -p root/proc
  for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf '%s\t: %s\n' processor "$core" \
      Features "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp" \
      "CPU implementer" 0x41
    printf 'CPU architecture: 8\n'
    printf '%s\t: %s\n' "CPU variant" 0x3 "CPU part" 0xd0c "CPU revision" 1
    echo
  done > root/proc/cpuinfo
}

# This becomes sys.executable, so that subprocesses are emulated too.
write_the_launcher() {
  cat > python <<END
#!/bin/sh
export PYTHONHOME="$home/root/usr" QEMU_CPU="\${QEMU_CPU:-neoverse-n1}"
exec "$home/root/usr/bin/qemu-aarch64-static" -L "$home/root" -0 "\$0" \\
  "$home/root/usr/bin/python3" "\$@"
END
  chmod +x python
}

if [ ! -e "$home/ready" ]; then
  rm -rf "$home"
  mkdir -p "$home"
  (cd "$home"; unpack_python_and_qemu; describe_the_processor; write_the_launcher) >&2
  touch "$home/ready"
fi
interpreter=$(readlink "$home/root/usr/bin/python3")
site=$(packages "$home" --python-version "${interpreter#python}" \
  --platform={manylinux_2_28,manylinux_2_27,manylinux2014}_aarch64)

cd "$project"
# Compiling bytecode is slow here, so it is kept, outside the project.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX="$home/bytecode" PYTHONPATH="$project/src:$site"
exec "$home/python" "$@"
