//! Whether a run whose results were all right shows what it is named for. It reads only NCCL's log.

use crate::{
    evidence::Parts,
    task::{Way, Work},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    Skipped(String),
    /// The ranks cannot talk this way here, so no other work need try it.
    NoSuchWay(String),
    Failed(String),
}

/// How a run's calls ended.
#[derive(Clone, Copy)]
pub struct Counts {
    pub right: usize,
    pub unavailable: usize,
}

fn took(way: Way, ran: &Parts) -> bool {
    // NVLS and the symmetric kernels reach their peers' memory with no connection that the log would show.
    let is_direct = ran.has_transport("P2P")
        || ran.algorithms.iter().any(|name| name.starts_with("NVLS"))
        || !ran.symmetric_kernels.is_empty();
    match way {
        Way::PeerToPeer => is_direct,
        Way::SharedMemory => ran.has_transport("SHM") && !is_direct,
        Way::Sockets => ran.has_transport("NET/Socket") && !is_direct,
        Way::TwoHosts => ran.has_transport("NET/Socket"),
        Way::Site | Way::OneRank => true,
    }
}

pub fn judge(way: Way, work: &Work, counts: Counts, has_collnet: bool, log: &str) -> Verdict {
    let ran = Parts::in_log(log);
    let right_but = |what: &str| format!("the results were right, but {what}");
    match work {
        Work::Timing { .. } => return Verdict::Passed,
        _ if counts.right > 0 => {}
        _ if counts.unavailable > 0 => return Verdict::Skipped("NCCL has no such algorithm here".into()),
        _ => return Verdict::Skipped("the library holds no call for it".into()),
    }
    if matches!(work, Work::Forced(_, None)) && !has_collnet && !log.contains("CollNet is enabled") {
        return Verdict::Failed("the library did not warn that it has no CollNet".into());
    } else if !took(way, &ran) {
        return Verdict::NoSuchWay(right_but("NCCL took another transport"));
    } else if work.is_on_windows() && ran.symmetric_kernels.is_empty() {
        return Verdict::Skipped(right_but("no symmetric kernel ran"));
    }
    let Work::Forced(algorithm, protocol) = work else { return Verdict::Passed };
    let is_named = |logged: &String, forced: &str| logged.replace('_', "").eq_ignore_ascii_case(forced);
    if !ran.algorithms.iter().any(|logged| is_named(logged, algorithm)) {
        Verdict::Skipped(right_but("NCCL took another algorithm"))
    } else if protocol
        .as_ref()
        .is_some_and(|forced| !ran.protocols.iter().any(|logged| is_named(logged, forced)))
    {
        Verdict::Skipped(right_but("NCCL took another protocol"))
    } else {
        Verdict::Passed
    }
}

/// The logs are written from the format strings in NCCL's source.
#[cfg(test)]
mod tests {
    use super::*;
    use Way::*;

    const OWN_CHOICE: Work = Work::Calls { is_blocking: true, tries_refusals: false };

    fn log(transports: &[&str], algorithm: &str, protocol: &str) -> String {
        let connections = transports
            .iter()
            .map(|name| format!("n:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via {name}\n"));
        let call = format!(
            "n:1:1 [0] NCCL INFO AllReduce: 4096 Bytes -> Algo {algorithm} proto {protocol} channel{{Lo..Hi}}={{0..1}}\n"
        );
        connections.chain([call]).collect()
    }

    fn forced(algorithm: &str, protocol: Option<&str>) -> Work {
        Work::Forced(algorithm.into(), protocol.map(str::to_owned))
    }

    fn on(way: Way, work: &Work, log: &str) -> String {
        match judge(way, work, Counts { right: 9, unavailable: 0 }, true, log) {
            Verdict::Passed => "passed".into(),
            Verdict::NoSuchWay(_) => "no such way".into(),
            Verdict::Skipped(why) | Verdict::Failed(why) => why.replace("the results were right, but ", ""),
        }
    }

    #[test]
    fn a_node_with_an_nvswitch() {
        assert_eq!(on(PeerToPeer, &forced("NVLS", None), &log(&[], "NVLS", "SIMPLE")), "passed");
        assert_eq!(on(PeerToPeer, &OWN_CHOICE, &log(&["P2P/CUMEM"], "RING", "LL")), "passed");
        assert_eq!(
            on(TwoHosts, &forced("NVLSTree", None), &log(&["NET/Socket/0"], "NVLS_TREE", "SIMPLE")),
            "passed"
        );
        assert_eq!(on(Sockets, &forced("PAT", None), &log(&["NET/Socket/0"], "PAT", "SIMPLE")), "passed");
        assert_eq!(
            on(SharedMemory, &OWN_CHOICE, &log(&["SHM/direct/direct"], "NVLS", "SIMPLE")),
            "no such way"
        );
        let symmetric =
            "n:1:1 [0] NCCL INFO AllReduce [Symmetric]: 8 Bytes -> Kernel AllReduce_AGxLLMC_R nchannels 1";
        assert_eq!(on(PeerToPeer, &Work::Windows, symmetric), "passed");
    }

    #[test]
    fn a_node_with_nvlink_and_no_switch() {
        let ring = log(&["P2P/CUMEM/read"], "RING", "LL128");
        assert_eq!(on(PeerToPeer, &forced("Ring", Some("LL128")), &ring), "passed");
        assert_eq!(on(PeerToPeer, &forced("Ring", Some("LL")), &ring), "NCCL took another protocol");
        assert_eq!(on(PeerToPeer, &forced("NVLS", None), &ring), "NCCL took another algorithm");
        let refused = judge(PeerToPeer, &forced("NVLS", None), Counts { right: 0, unavailable: 5 }, true, "");
        assert_eq!(refused, Verdict::Skipped("NCCL has no such algorithm here".into()));
    }

    #[test]
    fn nodes_with_pcie_alone() {
        let without_p2p = log(&["SHM/direct/direct"], "TREE", "LL");
        assert_eq!(on(PeerToPeer, &OWN_CHOICE, &without_p2p), "no such way");
        assert_eq!(on(SharedMemory, &forced("Tree", Some("LL")), &without_p2p), "passed");
        let with_two_sockets = log(&["P2P/CUMEM", "SHM/direct/direct"], "RING", "SIMPLE");
        assert_eq!(on(PeerToPeer, &OWN_CHOICE, &with_two_sockets), "passed");
        assert_eq!(on(PeerToPeer, &Work::Windows, &with_two_sockets), "no symmetric kernel ran");
    }

    #[test]
    fn a_node_of_a_gb200_rack() {
        let joined = log(&["P2P/MNNVL", "NET/Socket/0"], "RING", "LL");
        assert_eq!([PeerToPeer, Sockets].map(|way| on(way, &OWN_CHOICE, &joined)), ["passed", "no such way"]);
    }

    #[test]
    fn nodes_with_infiniband() {
        let sharp = log(&["NET/IB/0/GDRDMA", "COLLNET/SHARP/0/GDRDMA"], "COLLNET_DIRECT", "SIMPLE");
        assert_eq!(on(Site, &forced("CollNetDirect", None), &sharp), "passed");
        assert_eq!(on(Site, &forced("CollNetChain", None), &sharp), "NCCL took another algorithm");
        assert_eq!(on(Site, &forced("Tree", Some("Simple")), &log(&["NET/IB/0"], "0", "2")), "passed");
    }

    #[test]
    fn a_library_without_collnet_must_say_so() {
        let (counts, pat) = (Counts { right: 1, unavailable: 0 }, log(&["NET/Socket/0"], "PAT", "SIMPLE"));
        let verdict = |log: &str| judge(Sockets, &forced("PAT", None), counts, false, log);
        assert!(matches!(verdict(&pat), Verdict::Failed(_)));
        assert_eq!(verdict(&format!("NCCL WARN CollNet is enabled\n{pat}")), Verdict::Passed);
    }
}
