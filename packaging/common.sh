# shellcheck shell=sh
# What the build scripts share. Each sets `top` to the checkout first.

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "${top:?}/Cargo.toml")
# Raise RELEASE to ship the same version again.
release=${RELEASE:-1}
machine=$(uname -m)
case $machine in
  x86_64) architecture=amd64 ;;
  aarch64) architecture=arm64 ;;
  *) echo "nodekeeper is not packaged for $machine" >&2 && exit 1 ;;
esac
glibc=2.28
summary='Hardware readiness and reboot-safe maintenance for GPU nodes'

dist=${DIST:-$top/target/dist}
binary=${BINARY:-$top/target/dist/agent}
mkdir -p "$dist"
dist=$(cd "$dist" && pwd)

# Archives carry this time, so that the same input gives the same bytes.
: "${SOURCE_DATE_EPOCH:=$(git -C "$top" log -1 --format=%ct 2>/dev/null || echo 0)}"
export SOURCE_DATE_EPOCH version release architecture glibc summary binary
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

needs() {
  for program in "$@"; do
    command -v "$program" >/dev/null || { echo "$0 needs the program $program" >&2 && exit 1; }
  done
}
