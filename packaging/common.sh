# shellcheck shell=sh
# What the build scripts share. Each sets `top` to the checkout first.

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "${top:?}/Cargo.toml")
# Raise RELEASE to ship the same version again.
release=${RELEASE:-1}
case $(uname -m) in
  x86_64) native=amd64 ;;
  aarch64) native=arm64 ;;
  *) echo "nodekeeper is not packaged for $(uname -m)" >&2 && exit 1 ;;
esac
# Usage: machine_of ARCHITECTURE
machine_of() {
  case $1 in
    amd64) echo x86_64 ;;
    arm64) echo aarch64 ;;
    *) echo "ARCHITECTURE is $1; set it to amd64 or arm64" >&2 && exit 64 ;;
  esac
}
architecture=${ARCHITECTURE:-$native}
machine=$(machine_of "$architecture")
glibc=2.28
summary='Hardware readiness and reboot-safe maintenance for GPU nodes'

# What is built for the other architecture goes into a folder of that name.
# Usage: subfolder ARCHITECTURE
subfolder() {
  [ "$1" = "$native" ] || echo "/$1"
}
dist=${DIST:-$top/target/dist}$(subfolder "$architecture")
# Usage: binary_of ARCHITECTURE
binary_of() {
  echo "${BINARY:-$top/target/dist$(subfolder "$1")/agent}"
}
binary=$(binary_of "$architecture")
# The completions and man pages are written by running the agent.
[ "$architecture" = "$native" ] || export NATIVE_BINARY="$top/target/dist/agent"
mkdir -p "$dist"
dist=$(cd "$dist" && pwd)

# Archives carry this time, so that the same input gives the same bytes.
: "${SOURCE_DATE_EPOCH:=$(git -C "$top" log -1 --format=%ct 2>/dev/null || echo 0)}"
export SOURCE_DATE_EPOCH version release architecture machine glibc summary binary
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

needs() {
  for program in "$@"; do
    command -v "$program" >/dev/null || { echo "$0 needs the program $program" >&2 && exit 1; }
  done
}
