//! Hears from the kernel, over rtnetlink, that some interface has changed.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::libc::RTMGRP_LINK;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use nix::sys::statfs::{SYSFS_MAGIC, statfs};

use super::link::is_set;
use crate::probes::sysfs;

/// More than this are left for the next wait, so that a storm cannot hold up the polling of ports.
const MAX_MESSAGES_AT_ONCE: usize = 1024;

pub struct LinkEvents(OwnedFd);

impl LinkEvents {
    /// `None` if a sandbox forbids netlink, or if the kernel would not tell of the interfaces in
    /// `sysfs`: it is made up, or shows another network namespace than ours.
    pub fn subscribe(sysfs: &Path) -> Option<Self> {
        let interfaces = sysfs.join("class/net");
        if statfs(&interfaces).ok()?.filesystem_type() != SYSFS_MAGIC
            || !getifaddrs().ok()?.any(|ours| is_shown_in(&interfaces, &ours))
        {
            return None;
        }
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket =
            socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)
                .ok()?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, RTMGRP_LINK.cast_unsigned())).ok()?;
        Some(Self(socket))
    }

    /// Whether any interface changed before `timeout`. The messages are not parsed, since sysfs is
    /// read afterwards. So it does no harm that the kernel drops some when the socket is full.
    pub fn wait(&self, timeout: Duration) -> bool {
        // `poll` counts whole milliseconds, and must not return early.
        let timeout = timeout + Duration::from_millis(1);
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout) == Ok(0) {
            return false;
        }
        for _ in 0..MAX_MESSAGES_AT_ONCE {
            if recv(self.0.as_raw_fd(), &mut [0], MsgFlags::empty()) == Err(Errno::EAGAIN) {
                break;
            }
        }
        true
    }
}

/// Whether sysfs has an interface with the name, index and MAC address of `ours`. It shows the
/// namespace of whoever mounted it, and does not say which that is.
fn is_shown_in(interfaces: &Path, ours: &InterfaceAddress) -> bool {
    let Some(link) = ours.address.as_ref().and_then(|address| address.as_link_addr()) else {
        return false;
    };
    let value = |file| sysfs::value(&interfaces.join(&ours.interface_name).join(file));
    let address = link.addr().unwrap_or_default().map(|byte| format!("{byte:02x}")).join(":");
    is_set(&address)
        && value("address") == Ok(address)
        && value("ifindex") == Ok(link.ifindex().to_string())
}
