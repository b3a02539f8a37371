//! The faults of NCCL's releases that we know of.

use std::fmt;

use super::version;

/// One fault, from the first release that has it up to the one that mends it.
#[derive(Debug)]
pub struct Fault {
    /// What goes wrong.
    pub effect: &'static str,
    since: &'static str,
    /// The first release without it.
    pub mended_in: Option<&'static str>,
    /// The number of our fix for it.
    pub fix: Option<&'static str>,
}

const fn fault(
    since: &'static str,
    mended_in: &'static str,
    fix: &'static str,
    effect: &'static str,
) -> Fault {
    const fn given(text: &'static str) -> Option<&'static str> {
        if text.is_empty() { None } else { Some(text) }
    }
    Fault { effect, since, mended_in: given(mended_in), fix: given(fix) }
}

/// All of them. Wrong results come first.
#[rustfmt::skip]
pub static FAULTS: [Fault; 15] = [
    fault("2.31", "", "0021", "an average in a reduce-scatter between nodes can give the sum"),
    fault("2.28", "2.30.7", "0013", "a symmetric kernel can read its input before the kernel that writes it has ended"),
    fault("2.27", "2.30.7", "0015", "a symmetric kernel can read a peer's input before it is visible"),
    fault("2.27", "2.30.3", "0010", "a symmetric kernel misreads 1-byte and 2-byte types at a misaligned address"),
    fault("2.29", "2.31", "0016", "a put over the network misses a window that is part of a larger allocation"),
    fault("2.29", "2.30.7", "0017", "the first put over the network can leave before its data is written"),
    fault("2.26", "", "0002", "after a group fails, a send or receive can run on a connection that was never made"),
    fault("2.27", "", "0022", "calls over the network can fail or hang just after the last CUDA graph is destroyed"),
    fault("2", "2.30.7", "0019", "a stray connection to the proxy's port hangs the job"),
    fault("2.27", "2.30.7", "0018", "a window cannot be registered while a CUDA graph is captured"),
    fault("2", "2.30.7", "0020", "a long name in NCCL_SOCKET_IFNAME, NCCL_IB_HCA or NCCL_COMM_ID overruns a buffer"),
    fault("2.29", "2.30.3", "0024", "with an IPv4 address in NCCL_COMM_ID, a rank listens on an interface outside its subnet"),
    fault("2.29.7", "2.30.7", "", "a connection through another GPU's NIC (PXN) that is made late can hang"),
    fault("2.29", "2.31", "", "an all-to-all can hang on buffers that a CUDA graph has registered"),
    fault("2.29", "2.30.7", "", "with fused NICs, a process's later communicators can get another topology"),
];

impl Fault {
    /// Whether NVIDIA's release of this number has it.
    pub fn is_in(&self, nccl_version: &str) -> bool {
        let release = version::parse(nccl_version);
        version::parse(self.since) <= release
            && self.mended_in.is_none_or(|end| release < version::parse(end))
    }

    /// Whether the fix with this name is ours for it.
    pub fn is_mended_by(&self, fix_name: &str) -> bool {
        self.fix.is_some_and(|number| fix_name.starts_with(number))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self.mended_in.map(|release| format!("NCCL {release}"));
        let cures: Vec<_> =
            release.into_iter().chain(self.fix.map(|fix| format!("nccl-src's fix {fix}"))).collect();
        write!(f, "{} (mended by {})", self.effect, cures.join(", and by "))
    }
}
