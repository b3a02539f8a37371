//! The known faults of NCCL. This one table says which fixes a build must have, what `inspect` lists, and what
//! docs/faults.md holds.

use super::version;
use crate::prelude::*;

/// The newest release whose source was read for these faults.
pub const NEWEST_READ: &str = "2.31.2";

/// What a fault can cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// No library is built with it.
    WrongResult,
    /// The same, but only the symmetric kernels have it, and they can be left out.
    WrongSymmetricResult,
    /// A hang, a crash or an error.
    Failure,
}

/// One fault, from the first release that has it up to the one that mends it.
#[derive(Debug)]
pub struct Fault {
    pub effect: &'static str,
    pub harm: Harm,
    /// The first release with it, unless all earlier ones have it.
    pub since: Option<&'static str>,
    /// The first release without it.
    pub mended_in: Option<&'static str>,
    /// The number of our fix for it.
    pub fix: Option<&'static str>,
}

/// The row has `since`, `mended_in` and `fix`, each of which may be empty.
const fn fault(harm: Harm, row: [&'static str; 3], effect: &'static str) -> Fault {
    const fn given(text: &'static str) -> Option<&'static str> {
        if text.is_empty() { None } else { Some(text) }
    }
    Fault { effect, harm, since: given(row[0]), mended_in: given(row[1]), fix: given(row[2]) }
}

/// All of them. Wrong results come first.
#[rustfmt::skip]
pub static FAULTS: &[Fault] = {
    use Harm::{Failure as FAILS, WrongResult as WRONG, WrongSymmetricResult as SYMMETRIC};
    &[
        fault(WRONG, ["", "2.29.7", "0025"], "with one rank, an average or a pre-multiplied sum can leave its last elements unwritten"),
        fault(WRONG, ["2.31", "", "0021"], "an average in a reduce-scatter between nodes can give the sum"),
        fault(WRONG, ["2.27", "", "0029"], "on GH200, LL128 between nodes can give wrong values"),
        fault(WRONG, ["2.28", "2.30.3", "0026"], "in a CUDA graph, all-gather and all-to-all by the copy engine can copy too early"),
        fault(WRONG, ["", "2.30.3", "0027"], "with GDRCopy on Grace, the GPU can see the signal for received data before the data"),
        fault(WRONG, ["", "2.30.7", "0028"], "with NCCL_GDRCOPY_FLUSH_ENABLE=1, the flush can come before the data"),
        fault(WRONG, ["2.29", "2.31", "0016"], "a put over the network misses a window that is part of a larger allocation"),
        fault(WRONG, ["2.29", "2.30.7", "0017"], "the first put over the network can leave before its data is written"),
        fault(WRONG, ["2.29.7", "2.30.3", "0030"], "once GIN is connected to all ranks, device code that asks for one rail puts to the wrong rank"),
        fault(WRONG, ["2.26", "", "0002"], "after a group fails, a send or receive can run on a connection that was never made"),
        fault(SYMMETRIC, ["2.28", "2.30.7", "0013"], "a symmetric kernel can read its input before the kernel that writes it has ended"),
        fault(SYMMETRIC, ["2.27", "", "0014"], "on a GPU from sm_90 on, a symmetric kernel in older code can start before its input is written"),
        fault(SYMMETRIC, ["2.27", "2.30.7", "0015"], "a symmetric kernel can read a peer's input before it is visible"),
        fault(SYMMETRIC, ["2.27", "2.30.3", "0010"], "a symmetric kernel misreads 1-byte and 2-byte types at a misaligned address"),
        fault(SYMMETRIC, ["2.28", "2.28.7", ""], "symmetric kernels work on the wrong elements when a group has several calls"),
        fault(FAILS, ["2.31", "", "0009"], "an average on a window picks a symmetric kernel that does not exist"),
        fault(FAILS, ["2.28.9", "2.29.3", "0031"], "on Arm, the proxy loses operations until the job hangs"),
        fault(FAILS, ["2.27", "", "0022"], "calls over the network can fail or hang just after the last CUDA graph is destroyed"),
        fault(FAILS, ["", "2.30.7", "0019"], "a stray connection to the proxy's port hangs the job"),
        fault(FAILS, ["2.29", "2.31", "0032"], "the proxy's thread can sleep through its stop"),
        fault(FAILS, ["2.29", "2.31", "0038"], "an all-to-all can hang on buffers that a CUDA graph has registered"),
        fault(FAILS, ["2.27", "2.30.7", "0018"], "a window cannot be registered while a CUDA graph is captured"),
        fault(FAILS, ["2.29", "2.30.3", "0024"], "with an IPv4 address in NCCL_COMM_ID, a rank listens on an interface outside its subnet"),
        fault(FAILS, ["2.29", "2.30.7", "0034"], "many puts to one peer use up the network's requests, and fail"),
        fault(FAILS, ["2.28", "2.31", "0033"], "communicators that start at once can find the socket plugin without interfaces"),
        fault(FAILS, ["2.24", "2.29", "0036"], "a collective can crash on a registered buffer that a send or receive has used"),
        fault(FAILS, ["2.28.7", "2.29", "0037"], "a communicator crashes at its start where GDAKI has no device"),
        fault(FAILS, ["", "2.30.3", "0039"], "with NCCL_CREATE_THREAD_CONTEXT=1, the proxy's threads race to create their context"),
        fault(FAILS, ["", "2.30.7", "0020"], "a long name in NCCL_SOCKET_IFNAME, NCCL_IB_HCA or NCCL_COMM_ID overruns a buffer"),
        fault(FAILS, ["2.29.7", "2.30.7", "0035"], "a full list in NCCL_GIN_PLUGIN overruns a buffer"),
        fault(FAILS, ["", "2.28.9", ""], "a large job can hang, as the proxy's operations change threads with no ordering"),
        fault(FAILS, ["2.29.7", "2.30.7", ""], "a connection through another GPU's NIC (PXN) that is made late can hang"),
        fault(FAILS, ["2.29", "2.30.7", ""], "with fused NICs, a process's later communicators can get another topology, and hang"),
        fault(FAILS, ["", "2.30.3", ""], "with GDRCopy and several GPUs in one process, a send through another GPU's NIC can crash"),
        fault(FAILS, ["2.27", "", ""], "a stranger who connects to a bootstrap port and stays silent holds up the next connection"),
        fault(FAILS, ["2.24", "", ""], "with one rank, an average or a pre-multiplied sum of FP8 fails as an invalid argument"),
        fault(FAILS, ["", "2.27", ""], "a stranger who connects to a bootstrap port ends the job"),
    ]
};

impl Fault {
    /// Whether NVIDIA's release of this number has it. Nothing if only its source could tell, and that was not read.
    pub fn is_in(&self, nccl_version: &str) -> Option<bool> {
        let release = version::parse(nccl_version);
        let is_from = |first: &str| version::parse(first) <= release;
        if !self.since.is_none_or(is_from) || self.mended_in.is_some_and(is_from) {
            return Some(false);
        }
        (release <= version::parse(NEWEST_READ)).then_some(true)
    }

    /// Whether the fix with this name is ours for it.
    pub fn is_mended_by(&self, fix_name: &str) -> bool {
        self.fix.is_some_and(|number| fix_name.starts_with(number))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self.mended_in.map(|release| format!("NCCL {release}"));
        let cures = release.into_iter().chain(self.fix.map(|number| format!("nccl-src's fix {number}")));
        match &*join(cures, ", and by ") {
            "" => write!(f, "{} (not mended)", self.effect),
            cures => write!(f, "{} (mended by {cures})", self.effect),
        }
    }
}
