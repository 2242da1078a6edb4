# The files arrive finished, and the archive must be readable by the rpm of glibc 2.28's day.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: nodekeeper
Version: %{agent_version}
Release: %{agent_release}
Summary: %{agent_summary}
License: Apache-2.0
AutoReqProv: no
Requires: libc.so.6(GLIBC_%{glibc})(64bit)

%description
The daemon probes GPUs and network links, and runs maintenance stages across
the reboots that they need.

%install
cp -a %{stage}/. %{buildroot}

# The state folder is not listed, so removal keeps it.
%files
/usr/bin/agent
/usr/bin/kubectl-nodekeeper
/usr/bin/nodekeeper
/usr/bin/nodekeeper-slurm-check
/usr/lib/systemd/system/nodekeeper.service
%dir /etc/nodekeeper
%config(noreplace) /etc/nodekeeper/config.yaml
/usr/share/bash-completion/completions/agent
/usr/share/bash-completion/completions/nodekeeper
/usr/share/fish/vendor_completions.d/agent.fish
/usr/share/fish/vendor_completions.d/nodekeeper.fish
/usr/share/zsh/site-functions/_agent
%doc /usr/share/man/man1/*
%doc /usr/share/doc/nodekeeper

%post
if [ "$1" -eq 1 ]; then
  systemctl --quiet --no-reload enable nodekeeper.service || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  if [ "$1" -eq 1 ]; then action=start; else action=try-restart; fi
  systemctl "$action" nodekeeper.service || true
fi

%preun
if [ "$1" -eq 0 ]; then
  systemctl --quiet --no-reload disable nodekeeper.service || true
  [ ! -d /run/systemd/system ] || systemctl stop nodekeeper.service || true
  systemctl reset-failed nodekeeper.service 2>/dev/null || true
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
