//! What really ran, from NCCL's own log.

use std::collections::BTreeSet;

use serde::Serialize;

/// In the order of their numbers, by which older releases log them.
const ALGORITHMS: [&str; 7] = ["TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"];
const PROTOCOLS: [&str; 3] = ["LL", "LL128", "SIMPLE"];
const TRANSPORTS: [&str; 5] = ["P2P", "SHM", "NET/Socket", "NET/IB", "COLLNET"];

/// The parts of NCCL that a run used, or did not.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Parts {
    pub transports: BTreeSet<String>,
    pub algorithms: BTreeSet<String>,
    pub protocols: BTreeSet<String>,
    pub symmetric_kernels: BTreeSet<String>,
}

fn named(word: &str, names: &[&str]) -> String {
    word.parse().ok().and_then(|number: usize| names.get(number)).unwrap_or(&word).to_uppercase()
}

/// Without the op and type that the symbol of a reduction ends with.
pub fn symmetric_kernels_in(library: &[u8]) -> BTreeSet<String> {
    let name = |at: usize| {
        // A mangled name has its length before it.
        let length = library[..at].rsplit(|byte| !byte.is_ascii_digit()).next()?;
        let (is_mangled, length) = (
            library[..at - length.len()].ends_with(b"_Z"),
            str::from_utf8(length).ok()?.parse::<usize>().ok()?,
        );
        let (family, name) =
            str::from_utf8(library.get(at..)?.get(..length)?).ok()?.split_once("DevKernel_")?;
        let words = name.split('_').take_while(|word| !word.starts_with(char::is_lowercase));
        (is_mangled && ["ncclSym", "ncclSymk"].contains(&family)).then(|| words.collect::<Vec<_>>().join("_"))
    };
    memchr::memmem::find_iter(library, "ncclSym").filter_map(name).collect()
}

impl Parts {
    pub(crate) fn in_log(log: &str) -> Self {
        let mut ran = Self::default();
        for line in log.lines() {
            let word_after = |mark: &str| line.split_once(mark)?.1.split_whitespace().next();
            if let Some(transport) =
                word_after(" via ").filter(|_| line.contains(" -> ") || line.contains("CollNet"))
            {
                // What follows is a device's number or a mode.
                ran.transports.insert(transport.split('/').take(2).collect::<Vec<_>>().join("/"));
            } else if let Some((algorithm, protocol)) = word_after("-> Algo ").zip(word_after(" proto ")) {
                ran.algorithms.insert(named(algorithm, &ALGORITHMS));
                ran.protocols.insert(named(protocol, &PROTOCOLS));
            } else if let Some(kernel) = word_after("-> Kernel ").filter(|_| line.contains("[Symmetric]")) {
                ran.symmetric_kernels.insert(kernel.to_owned());
            }
        }
        ran
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.transports.extend(other.transports.clone());
        self.algorithms.extend(other.algorithms.clone());
        self.protocols.extend(other.protocols.clone());
        self.symmetric_kernels.extend(other.symmetric_kernels.clone());
    }

    pub(crate) fn has_transport(&self, start: &str) -> bool {
        self.transports.iter().any(|name| name.starts_with(start))
    }

    /// All the others that NCCL or this library has.
    pub(crate) fn others(&self, symmetric_kernels: &BTreeSet<String>) -> Self {
        let without = |all: &[&str], seen: &BTreeSet<String>| {
            all.iter().map(|name| name.to_string()).filter(|name| !seen.contains(name)).collect()
        };
        Self {
            transports: TRANSPORTS
                .into_iter()
                .filter(|name| !self.has_transport(name))
                .map(str::to_owned)
                .collect(),
            algorithms: without(&ALGORITHMS, &self.algorithms),
            protocols: without(&PROTOCOLS, &self.protocols),
            symmetric_kernels: symmetric_kernels - &self.symmetric_kernels,
        }
    }

    /// Each kind with its names.
    pub fn rows(&self) -> [(&'static str, &BTreeSet<String>); 4] {
        [
            ("transports", &self.transports),
            ("algorithms", &self.algorithms),
            ("protocols", &self.protocols),
            ("symmetric kernels", &self.symmetric_kernels),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_log_shows_counts_as_run() {
        let ran = Parts::in_log(
            "n NCCL INFO Channel 00/0 : 0[0] -> 1[0] via P2P/direct pointer\n\
             n NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0\n\
             n NCCL INFO Connected via SHM\nn NCCL INFO 8 Bytes -> Algo 0 proto 2 time 1\n\
             n NCCL INFO AllReduce: 4 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..0}\n\
             n NCCL INFO AllGather [Symmetric]: 8 Bytes -> Kernel AllGather_LL nchannels 1",
        );
        let lists = |parts: &Parts| {
            parts.rows().map(|(_, names)| names.iter().cloned().collect::<Vec<_>>().join(" "))
        };
        assert_eq!(lists(&ran), ["NET/Socket P2P/direct", "RING TREE", "LL SIMPLE", "AllGather_LL"]);
        let library = b"_Z30ncclSymkDevKernel_AllGather_LL9ncclSymkX\0_Z43ncclSymkDevKernel_AllReduce_AGxLL_R_sum_f3221ncclSymkDevWorkArgs4K";
        let others = [
            "COLLNET NET/IB SHM",
            "COLLNET_CHAIN COLLNET_DIRECT NVLS NVLS_TREE PAT",
            "LL128",
            "AllReduce_AGxLL_R",
        ];
        assert_eq!(lists(&ran.others(&symmetric_kernels_in(library))), others);
    }
}
