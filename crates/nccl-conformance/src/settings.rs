//! The variables that give a task its meaning. All others are the user's.

use std::collections::BTreeMap;

use crate::task::{Task, Way, Work};

/// The user's values of these would change what any task means.
const CHOICES: [&str; 5] =
    ["NCCL_ALGO", "NCCL_PROTO", "NCCL_SYM_KERNEL", "NCCL_COMM_BLOCKING", "NCCL_COMM_ID"];
/// And of these, what a way means.
const PATHS: [&str; 4] = ["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_HOSTID", "NCCL_GRAPH_FILE"];
const LOOPBACK: [(&str, &str); 3] =
    [("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "Socket")];

/// With these, ranks of one host can share a GPU, if the library allows it at all. Lazy loading, or two
/// streams in one hardware queue, would have one rank's kernel wait for the other's end.
const SHARING: [(&str, &str); 5] = [
    ("NCCL_MULTI_RANK_GPU_ENABLE", "1"),
    ("NCCL_IGNORE_DISABLED_P2P", "2"),
    ("NCCL_P2P_LEVEL", "SYS"),
    ("CUDA_MODULE_LOADING", "EAGER"),
    ("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
];

/// Each variable's value, or nothing for one that must not be set.
pub fn of(task: &Task) -> BTreeMap<&'static str, Option<String>> {
    let is_local = task.way != Way::Site;
    let unset = CHOICES.into_iter().chain(PATHS.into_iter().filter(|_| is_local));
    let mut all: BTreeMap<_, _> = unset.map(|name| (name, None)).collect();
    let mut set = |pairs: &[(&'static str, &str)], applies: bool| {
        all.extend(pairs.iter().filter(|_| applies).map(|(name, value)| (*name, Some(value.to_string()))));
    };
    // A line for each call would be most of a small call's time.
    let subsystems = if matches!(task.work, Work::Timing { .. }) { "INIT" } else { "INIT,TUNING" };
    // NCCL buffers its own stdout, and a file that it opens not.
    set(
        &[("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", subsystems), ("NCCL_DEBUG_FILE", "/dev/stdout")],
        true,
    );
    set(&task.work.variables(), true);
    set(&LOOPBACK, is_local);
    set(&SHARING, task.puts_a_hosts_ranks_on_one_gpu());
    set(&[("NCCL_P2P_DISABLE", "1")], task.way == Way::SharedMemory);
    // NCCL would copy the start of each message itself, past a `recv` that keeps the order.
    set(&[("NCCL_SOCKET_INLINE", "0")], is_local && task.work.forces_ll128());

    let host = match task.way {
        Way::TwoHosts => Some(task.own[0] * 2 / task.ranks),
        _ => task.gives_each_rank_a_host().then_some(task.own[0]),
    };
    set(&[("NCCL_HOSTID", &format!("verify-{}", host.unwrap_or(0)))], host.is_some());
    // NVLink between nodes would join the made-up hosts again, and a switch would carry the data past the way.
    let avoids_nvlink = task.shares_gpus || matches!(task.way, Way::SharedMemory | Way::Sockets);
    set(&[("NCCL_MNNVL_ENABLE", "0")], avoids_nvlink || host.is_some());
    set(&[("NCCL_NVLS_ENABLE", "0")], avoids_nvlink);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Depth;

    fn settings(way: Way, rank: usize, shares_gpus: bool) -> BTreeMap<&'static str, Option<String>> {
        let (work, depth, kernels) = (Work::Windows, Depth::Full, String::new());
        of(&Task {
            kernels,
            is_older_code: false,
            way,
            work,
            depth,
            seed: 0,
            ranks: 8,
            shares_gpus,
            own: vec![rank],
        })
    }

    #[test]
    fn made_up_hosts_are_not_joined_by_nvlink_between_nodes() {
        let of = |way, rank| {
            let all = settings(way, rank, false);
            ["NCCL_HOSTID", "NCCL_MNNVL_ENABLE", "NCCL_NVLS_ENABLE"]
                .map(|name| all.get(name).cloned().flatten().unwrap_or_default())
        };
        assert_eq!(of(Way::Sockets, 5), ["verify-5", "0", "0"]);
        assert_eq!(
            [3, 4].map(|rank| of(Way::TwoHosts, rank)),
            [["verify-0", "0", ""], ["verify-1", "0", ""]]
        );
        assert_eq!([Way::PeerToPeer, Way::Site].map(|way| of(way, 5)), [["", "", ""]; 2]);
    }

    #[test]
    fn a_job_keeps_the_sites_network_settings() {
        let of_job = settings(Way::Site, 0, false);
        assert!(LOOPBACK.iter().map(|(name, _)| name).chain(&PATHS).all(|name| !of_job.contains_key(name)));
        assert_eq!((&of_job["NCCL_ALGO"], &of_job["NCCL_COMM_ID"]), (&None, &None));
        assert_eq!(settings(Way::PeerToPeer, 0, false)["NCCL_GRAPH_FILE"], None);
        assert_eq!(settings(Way::Site, 3, true)["NCCL_HOSTID"].as_deref(), Some("verify-3"));
    }
}
