//! What a worker process is asked to do, and what it answers.

use std::{fmt, path::PathBuf};

use nccl_build::{Collective, Collective::*};
use serde::{Deserialize, Serialize};

/// Holds a worker's assignment.
pub const VARIABLE: &str = "NCCL_SRC_VERIFY_TASK";
/// Marks a worker's lines, which share stdout with NCCL's log.
pub const TAG: &str = "@nccl-src ";

/// What the ranks are made to talk through. NCCL's log says what they did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    PeerToPeer,
    SharedMemory,
    /// Each rank claims a host of its own.
    Sockets,
    /// Each half of the ranks claims a host.
    TwoHosts,
    /// Whatever NCCL takes with the settings of a launcher's job.
    Site,
    /// Nothing: the communicator has one rank, for which NCCL has code of its own.
    OneRank,
}

/// What programs and machines do around a call, and some releases of NCCL do not bear.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hazard {
    /// The kernel before the call lets it start early, and then writes its input.
    LateInput,
    /// The windows are registered while a CUDA graph is captured.
    WindowsInCapture,
    /// Each port that a rank listens on gets a connection that is closed at once, as in a port scan.
    StrayConnections,
}

/// How many of its shapes each collective, op and type gets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Depth {
    /// One, in turn.
    Sample,
    Full,
}

/// A call to time: of f32, and a sum where it reduces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timed {
    pub call: String,
    pub windows: bool,
    /// Of the larger buffer.
    pub bytes: usize,
}

/// What one process measured for one call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// The library's, and the other's.
    pub microseconds: [f64; 2],
    /// The median over pairs of turns.
    pub ratio: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// With NCCL's own choices. Only this tries the calls that must be refused.
    Calls {
        is_blocking: bool,
        tries_refusals: bool,
    },
    /// With these values of NCCL_ALGO and NCCL_PROTO.
    Forced(String, Option<String>),
    /// With counts just below and just above the sizes at which NCCL splits its work.
    Edges,
    /// On memory that is registered as a symmetric window.
    Windows,
    /// Between other kernels and in replayed graphs, with one wait at the end.
    InARow {
        on_windows: bool,
    },
    Hazard(Hazard),
    Timing {
        calls: Vec<Timed>,
        loads_other_first: bool,
    },
}

impl Work {
    pub fn collectives(&self) -> &'static [Collective] {
        match self {
            Self::Forced(algorithm, _) => match &**algorithm {
                "Ring" => &[AllReduce, Reduce, ReduceScatter, AllGather, Broadcast],
                "Tree" | "NVLSTree" | "CollNetChain" => &[AllReduce],
                "PAT" => &[ReduceScatter, AllGather],
                _ => &[AllReduce, ReduceScatter, AllGather],
            },
            _ if self.is_on_windows() => &[AllReduce, ReduceScatter, AllGather],
            _ => Collective::ALL,
        }
    }

    pub fn is_on_windows(&self) -> bool {
        use Hazard::*;
        matches!(
            self,
            Self::Windows | Self::InARow { on_windows: true } | Self::Hazard(LateInput | WindowsInCapture)
        )
    }

    pub fn forces_ll128(&self) -> bool {
        matches!(self, Self::Forced(_, Some(protocol)) if protocol == "LL128")
    }

    /// It may ask for what the release, the library or the machine lacks. An error is then no fault.
    pub fn may_be_unavailable(&self) -> bool {
        self.forces_ll128() || matches!(self, Self::Forced(_, None))
    }

    pub fn variables(&self) -> Vec<(&'static str, &str)> {
        match self {
            Self::Calls { is_blocking: false, .. } => vec![("NCCL_COMM_BLOCKING", "0")],
            Self::Forced(algorithm, Some(protocol)) => {
                vec![("NCCL_ALGO", algorithm), ("NCCL_PROTO", protocol)]
            }
            Self::Forced(algorithm, None) => vec![("NCCL_ALGO", algorithm), ("NCCL_COLLNET_ENABLE", "1")],
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub kernels: String,
    /// Its code is from before sm_90, and so has no FP8.
    pub is_older_code: bool,
    pub way: Way,
    pub work: Work,
    pub depth: Depth,
    pub seed: u64,
    pub ranks: usize,
    /// There are fewer GPUs than ranks.
    pub shares_gpus: bool,
    /// The ranks that this process drives.
    pub own: Vec<usize>,
}

impl Task {
    /// Any NCCL lets ranks share a GPU if it takes them for different hosts.
    pub fn gives_each_rank_a_host(&self) -> bool {
        self.way == Way::Sockets || self.way == Way::Site && self.shares_gpus
    }

    /// Only some libraries allow it.
    pub fn puts_a_hosts_ranks_on_one_gpu(&self) -> bool {
        self.shares_gpus && !self.gives_each_rank_a_host()
    }

    /// Processes that share a GPU take turns on it, which is slow. One process can run all their kernels at once.
    pub fn is_one_process(&self) -> bool {
        self.shares_gpus && self.way == Way::PeerToPeer
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variables: Vec<_> =
            self.work.variables().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let what = match self.work {
            Work::Edges => "counts near the sizes of blocks and chunks",
            Work::Windows => "registered windows",
            Work::InARow { on_windows: false } => "calls and graph replays with no wait between",
            Work::InARow { on_windows: true } => "calls and graph replays on windows with no wait between",
            Work::Hazard(Hazard::LateInput) => "windows with input that is written late",
            Work::Hazard(Hazard::WindowsInCapture) => "windows registered during a graph's capture",
            Work::Hazard(Hazard::StrayConnections) => "stray connections",
            Work::Timing { .. } => "timing",
            _ if variables.is_empty() => "NCCL's own choices",
            _ => &variables.join(" "),
        };
        let ways = ["P2P", "shared memory", "sockets", "two hosts", "the job's network", "one rank"];
        write!(f, "{}, {what}", ways[self.way as usize])
    }
}

/// What a rank's own machine adds to each task. None of it comes over the network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Post {
    pub library: PathBuf,
    pub against: Option<PathBuf>,
    /// In a job, the rank's number on its node. Otherwise its own number chooses the GPU.
    pub local_rank: Option<usize>,
    /// The worker's program is linked to a libnccl of its own.
    pub program_links_nccl: bool,
}

/// Why a task cannot be done here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    ExclusiveGpu,
    RanksCannotShare,
    Other(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExclusiveGpu => "the GPU's compute mode admits no further process",
            Self::RanksCannotShare => "this NCCL cannot put several ranks of one host on one GPU",
            Self::Other(why) => why,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Version(i32),
    /// What rank 0 has decided, for all the others.
    Decided(Vec<u8>),
    /// What it does next.
    Begin(String),
    Right,
    Refused,
    /// NCCL has no such algorithm for the call.
    Unavailable,
    /// A call that the release or the GPU lacks.
    Lacks(String),
    /// A setting of the user's that would have changed what the task means.
    SetAside(String),
    Measured(Timed, Round),
    Skipped(Obstacle),
    Failed(String),
    Done,
}

impl Message {
    pub fn begin(what: impl Into<String>) {
        Self::Begin(what.into()).send();
    }

    pub fn send(&self) {
        // One write, so that no line of NCCL's gets into it.
        let line = format!("\n{TAG}{}\n", serde_json::to_string(self).expect("it is plain data"));
        print!("{line}");
    }
}
