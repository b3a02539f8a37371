//! Connects as a port scan does.

use std::{mem::ManuallyDrop, net::TcpStream, thread, time::Duration};

/// Not all of them are sockets, and none may be closed.
#[cfg(unix)]
fn own_descriptors() -> impl Iterator<Item = ManuallyDrop<TcpStream>> {
    use std::os::fd::FromRawFd;
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: each is only asked for its addresses.
    numbers.map(|number| ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(number) }))
}

/// Windows lists no handles, and gives out the lowest multiples of 4.
#[cfg(windows)]
fn own_descriptors() -> impl Iterator<Item = ManuallyDrop<TcpStream>> {
    use std::os::windows::io::FromRawSocket;
    // SAFETY: each is only asked for its addresses.
    (4..1 << 14).step_by(4).map(|number| ManuallyDrop::new(unsafe { TcpStream::from_raw_socket(number) }))
}

/// Reaches only this process's own ports on the loopback interface.
pub fn scan_own_ports() {
    let listening = own_descriptors().filter_map(|socket| {
        socket.local_addr().ok().filter(|address| address.ip().is_loopback() && socket.peer_addr().is_err())
    });
    listening
        .collect::<Vec<_>>()
        .iter()
        .for_each(|address| _ = TcpStream::connect_timeout(address, Duration::from_secs(1)));
    // NCCL's threads must meet them before they meet the next rank.
    thread::sleep(Duration::from_millis(50));
}
