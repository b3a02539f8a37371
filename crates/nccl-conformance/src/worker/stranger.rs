//! Connects as a port scan does.

use std::{fs, mem::ManuallyDrop, net::TcpStream, os::fd::FromRawFd, thread, time::Duration};

/// Reaches only this process's own ports on the loopback interface.
pub fn scan_own_ports() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let listening = entries.filter_map(|entry| {
        // SAFETY: the descriptor is only asked for its addresses, and is never closed.
        let socket =
            ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(entry.file_name().to_str()?.parse().ok()?) });
        socket.local_addr().ok().filter(|address| address.ip().is_loopback() && socket.peer_addr().is_err())
    });
    listening
        .collect::<Vec<_>>()
        .iter()
        .for_each(|address| _ = TcpStream::connect_timeout(address, Duration::from_secs(1)));
    // NCCL's threads must meet them before they meet the next rank.
    thread::sleep(Duration::from_millis(50));
}
