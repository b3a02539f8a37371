//! What a worker process is asked to do, and what it answers.

use std::{fmt, path::PathBuf};

use nccl_build::{Collective, Collective::*};
use serde::{Deserialize, Serialize};

use crate::{cases::Depth, hazards::Hazard};

/// Holds a worker's task.
pub const VARIABLE: &str = "NCCL_SRC_VERIFY_TASK";
/// Marks a worker's lines, as a library may print to stdout too.
pub const TAG: &str = "@nccl-src ";

/// What the ranks are made to talk through. NCCL's log says what they did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    PeerToPeer,
    SharedMemory,
    Sockets,
}

impl Way {
    /// How the names of its transports start in NCCL's log.
    pub fn transport(self) -> &'static str {
        ["P2P", "SHM", "NET/Socket"][self as usize]
    }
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
    /// On memory that is registered as a symmetric window.
    Windows,
    Hazard(Hazard),
    Timing {
        calls: Vec<String>,
        with_windows: bool,
    },
}

impl Work {
    pub fn collectives(&self) -> &'static [Collective] {
        match self {
            Self::Forced(algorithm, _) if algorithm == "Ring" => {
                &[AllReduce, Reduce, ReduceScatter, AllGather, Broadcast]
            }
            Self::Forced(algorithm, _) if algorithm == "Tree" => &[AllReduce],
            _ if matches!(self, Self::Forced(..)) || self.is_on_windows() => {
                &[AllReduce, ReduceScatter, AllGather]
            }
            _ => Collective::ALL,
        }
    }

    pub fn is_on_windows(&self) -> bool {
        matches!(self, Self::Windows | Self::Hazard(Hazard::LateInput | Hazard::WindowsInCapture))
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
            Self::Forced(algorithms, None) => vec![("NCCL_ALGO", algorithms), ("NCCL_COLLNET_ENABLE", "1")],
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub library: PathBuf,
    pub kernels: String,
    /// Its code is from before sm_90, and so has no FP8.
    pub is_older_code: bool,
    pub way: Way,
    pub work: Work,
    pub depth: Depth,
    pub seed: u64,
    pub ranks: usize,
    /// Those that this process drives.
    pub own: Vec<usize>,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variables: Vec<_> =
            self.work.variables().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let what = match self.work {
            Work::Windows => "registered windows".into(),
            Work::Hazard(hazard) => hazard.name().into(),
            Work::Timing { .. } => "timing".into(),
            _ if variables.is_empty() => "NCCL's own choices".into(),
            _ => variables.join(" "),
        };
        write!(f, "{}, {what}", ["P2P", "shared memory", "sockets"][self.way as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Version(i32),
    /// Rank 0 makes it, and the supervisor hands it to the others.
    Id(Vec<u8>),
    /// What it does next, and the length of its log so far.
    Begin(String, usize),
    Right,
    Refused,
    /// NCCL has no such algorithm for the call.
    Unavailable,
    /// A call that the release or the GPU lacks.
    Lacks(String),
    /// The call, whether on windows, its bytes, and its microseconds.
    Timed(String, bool, usize, f64),
    /// The task cannot be done here, for this reason.
    Skipped(String),
    Failed(String),
    Done,
}

impl Message {
    pub fn begin(what: impl Into<String>) {
        let log = std::env::var("NCCL_DEBUG_FILE")
            .unwrap_or_default()
            .replace("%p", &std::process::id().to_string());
        Self::Begin(what.into(), std::fs::metadata(log).map_or(0, |file| file.len() as usize)).send();
    }

    pub fn send(&self) {
        println!("\n{TAG}{}", serde_json::to_string(self).expect("it is plain data"));
    }
}
