//! What programs and machines do around a call, and some releases of NCCL do not bear.

use std::{fs, mem::ManuallyDrop, net::TcpStream, os::fd::FromRawFd, thread, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Result, cuda::Handle, ranks::Ranks};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hazard {
    /// The kernel before the call lets it start early, and then writes its input.
    LateInput,
    /// The windows are registered while a CUDA graph is captured.
    WindowsInCapture,
    /// Each port that a rank listens on gets a connection that is closed at once, as in a port scan.
    StrayConnections,
}

impl Hazard {
    pub fn name(self) -> &'static str {
        [
            "windows with input that is written late",
            "windows registered during a graph's capture",
            "stray connections",
        ][self as usize]
    }
}

/// Each rank's kernel, and the memory that it copies from.
pub struct LateWriter(Vec<(Handle, u64)>);

impl LateWriter {
    pub fn new(ranks: &Ranks, bytes: usize) -> Result<Self> {
        let of_rank = |((lane, _), staged): (&(_, _), u64)| {
            ranks.cuda.enter(*lane)?;
            Ok((ranks.cuda.load_kernel(include_str!("late_copy.ptx"), c"late_copy")?, staged))
        };
        ranks.each.iter().zip(ranks.allocate(bytes)?).map(of_rank).collect::<Result<_>>().map(Self)
    }

    /// Where a rank's data must be put in place of its own memory.
    pub fn staging(&self) -> Vec<u64> {
        self.0.iter().map(|(_, staged)| *staged).collect()
    }

    pub fn start(&self, ranks: &Ranks, index: usize, to: u64, bytes: u64) -> Result<()> {
        let ((kernel, from), lane) = (self.0[index], ranks.each[index].0);
        ranks.cuda.enter(lane).and_then(|()| ranks.cuda.launch_block(lane, kernel, [to, from, bytes / 4]))
    }
}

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
