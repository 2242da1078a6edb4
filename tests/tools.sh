# shellcheck shell=sh
# Finds the programs that the tests need, or installs them. Run from the top of the checkout.

has() {
  for program in "$@"; do
    command -v "$program" >/dev/null || return 1
  done
}

# Usage: from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
  for installer in micromamba mamba conda; do
    if has "$installer"; then
      echo "Installing $*"
      "$installer" create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
      return
    fi
  done
  return 1
}

from_debian() {
  missing=$(for package in "$@"; do
    dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q ' installed$' || echo "$package"
  done)
  [ -n "$missing" ] || return 0
  apt-get update -qq
  echo "$missing" | DEBIAN_FRONTEND=noninteractive xargs apt-get install -qq --no-install-recommends
}

# Usage: unpack FOLDER PACKAGE... Unpacks them in target/FOLDER, since installing would start a server.
unpack() (
  has apt-get && mkdir -p "target/$1" && cd "target/$1" && shift || exit
  download() { apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@"; }
  download "$@" || { apt-get update -qq && download "$@"; } || exit
  for package in ./*.deb; do dpkg -x "$package" . || exit; done
)

# Usage: find_server PROGRAM PACKAGE
find_server() {
  PATH=$PATH:$PWD/target/$2/usr/bin
  has "$1" || unpack "$2" "$2"
}

# The tests run these by their paths, so a Slurm that is installed here is never touched.
find_slurm() {
  [ -x target/slurm/usr/sbin/slurmstepd ] && return
  unpack slurm slurmctld slurmd slurm-client slurm-wlm-basic-plugins libhwloc15 liblz4-1 libnuma1 &&
    ln -sf slurmstepd-wlm target/slurm/usr/sbin/slurmstepd
}

# Debian 13's Slurm 24.11, with that release's C library. apt keeps its lists for it under target/.
find_new_slurm() (
  [ -e target/slurm-24.11/unpacked ] && exit
  has apt-get && mkdir -p target/slurm-24.11/lists/partial && cd target/slurm-24.11 || exit
  # shellcheck disable=SC2016 # apt expands these.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
  : >status
  set -- -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$PWD/sources.list" \
    -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$PWD/lists" -o Dir::State::Status="$PWD/status" \
    -o Dir::Cache="$PWD"
  apt-get "$@" update && apt-get "$@" download slurmctld slurmd slurm-client slurm-wlm-basic-plugins \
    libc6 libcap2 libhwloc15 liblz4-1 libnuma1 libpam0g libudev1 || exit
  for package in ./*.deb; do dpkg -x "$package" . || exit; done
  touch unpacked
)

# A Redfish emulator. The tests run it by its path, on loopback.
find_sushy() {
  [ -x target/sushy-tools/bin/sushy-emulator ] && return
  python3 -m venv target/sushy-tools && target/sushy-tools/bin/pip install --quiet sushy-tools==2.2.0
}

# An IPMI simulator, and the fence agent that talks to it.
find_ipmi() {
  [ -e target/ipmi/unpacked ] && return
  from_debian libcurl3-gnutls python3 &&
    unpack ipmi fence-agents ipmitool openipmi libfreeipmi17 libopenipmi0 libpopt0 libreadline8 \
      python3-pexpect python3-ptyprocess python3-pycurl &&
    touch target/ipmi/unpacked
}

find_kubernetes() {
  PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:$PWD/target/kubernetes/bin
  set -- etcd kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet helm
  has "$@" && return
  from_conda_forge "$PWD/target/kubernetes" etcd kubernetes-helm=4 \
    kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-node=1.34 && has "$@"
}

# NVIDIA's assembler, which needs no GPU. CUDA 13 no longer assembles for Volta.
find_ptxas() {
  PATH=$PWD/target/ptxas/nvidia:$PATH
  [ -x target/ptxas/nvidia/ptxas ] && return
  python3 -m venv target/ptxas && target/ptxas/bin/pip install --quiet nvidia-cuda-nvcc-cu12==12.9.86 &&
    ln -sr target/ptxas/lib/python*/site-packages/nvidia/cuda_nvcc/bin target/ptxas/nvidia
}

# A browser and its WebDriver. They need many libraries, so only CI installs them.
find_chromium() {
  has chromium chromedriver || { [ -n "${CI:-}" ] && from_debian chromium chromium-driver fonts-dejavu-core; }
}

find_cargo_deny() {
  PATH=$PATH:$PWD/target/cargo-deny/bin
  has cargo-deny || from_conda_forge "$PWD/target/cargo-deny" cargo-deny=0.19
}

find_guest_tools() {
  from_debian binutils e2fsprogs mmdebstrap openssh-client python3-venv rpm skopeo socat
  find_ipmi
  rustup --quiet target add aarch64-unknown-linux-gnu
  # Installing qemu would register it with the kernel, for the whole machine.
  find_server qemu-aarch64-static qemu-user-static
  [ -d target/glibc ] || from_conda_forge "$PWD/target/glibc" sysroot_linux-64=2.28
}
