//! What a launcher tells each process that it starts.

use std::net::IpAddr;

use crate::Result;

/// Far more than any job has. Rank 0 keeps a thread for each.
const MOST_RANKS: usize = 1 << 16;

/// The variables for a rank, the number of ranks, the rank on its node, the ranks on that node, and the job.
type Names = ([&'static str; 4], &'static [&'static str]);

/// Each may run inside those that follow it, whose variables then mean something else.
const LAUNCHERS: [Names; 4] = [
    (["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"], &["MASTER_PORT", "TORCHELASTIC_RUN_ID"]),
    (
        [
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
        ],
        &["PMIX_NAMESPACE"],
    ),
    (["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"], &["SLURM_JOB_ID"]),
    (
        ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
        &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    ),
];

/// This process's place in a job.
#[derive(Debug, PartialEq)]
pub struct Job {
    /// From 0.
    pub rank: usize,
    pub(crate) ranks: usize,
    pub(crate) local_rank: usize,
    /// It tells this job's ranks from those of another.
    pub(crate) key: String,
    /// Where rank 0 listens.
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// Of a list such as `gpu[03-05,7],login`.
fn first_node(list: &str) -> String {
    let mut pieces = list.split('[');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for (numbers, rest) in pieces.filter_map(|piece| piece.split_once(']')) {
        name.extend([numbers.split([',', '-']).next().unwrap_or_default(), rest]);
    }
    name.split(',').next().unwrap_or_default().to_owned()
}

/// Slurm mostly puts rank 0 on the first node of its list. Only rank 0 can tell whether it did.
fn host_in_slurms_list(
    variable: impl Fn(&str) -> Option<String>,
    is_srun: bool,
    rank: usize,
) -> Result<String> {
    // Another launcher starts its helpers in a step of their own, which lacks the first node.
    let list = variable("SLURM_STEP_NODELIST").filter(|_| is_srun).or_else(|| variable("SLURM_JOB_NODELIST"));
    let first =
        first_node(&list.ok_or("the job has several nodes, and its launcher does not say which has rank 0")?);
    match variable("SLURMD_NODENAME").filter(|own| rank == 0 && *own != first) {
        Some(own) => {
            Err(format!("rank 0 is on {own}, and the others look for it on {first}: give --meet-at {own}"))
        }
        None => Ok(first),
    }
}

impl Job {
    /// `meet_at` is `HOST` or `HOST:PORT`.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>, meet_at: Option<&str>) -> Result<Self> {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let has = |name: &&str| variable(name).is_some();
        let ([rank, ranks, local_rank, local_ranks], job) = *LAUNCHERS
            .iter()
            .find(|(names, _)| names[..3].iter().all(has))
            .ok_or("no launcher has set this process's rank, such as in RANK, WORLD_SIZE and LOCAL_RANK")?;
        let number = |name| {
            let text = variable(name).unwrap_or_default();
            text.parse::<usize>().map_err(|_| format!("{name} is `{text}`, which is not a number"))
        };
        let launcher = rank;
        let is_on_one_node = variable(local_ranks) == variable(ranks);
        let (rank, ranks, local_rank) = (number(rank)?, number(ranks)?, number(local_rank)?);
        if ranks < 2 || rank >= ranks {
            return Err(format!("this is rank {rank} of {ranks}, and a check needs at least 2"));
        } else if ranks > MOST_RANKS {
            return Err(format!("the job is printed to have {ranks} ranks, and the most is {MOST_RANKS}"));
        }

        #[cfg_attr(not(unix), expect(unused_mut))]
        let mut key = job.iter().filter_map(|name| variable(name)).collect::<Vec<_>>().join(" ");
        #[cfg(unix)]
        if let Some(descriptor) = variable("PMI_FD").filter(|_| launcher == "PMI_RANK") {
            key += &super::pmi::job_name(&descriptor)
                .map_err(|why| format!("the launcher does not name the job: {why}"))?;
        }
        let (host, port) = match meet_at.map(|given| (given, given.rsplit_once(':'))) {
            Some((given, Some((host, port))))
                if !given.ends_with(']') && given.parse::<IpAddr>().is_err() =>
            {
                let port = port.parse().ok().filter(|port| *port > 0);
                (Some(host), Some(port.ok_or(format!("`{given}` does not end in a port number"))?))
            }
            _ => (meet_at, None),
        };
        let host = host
            .map(|host| host.trim_matches(['[', ']']).to_owned())
            .or(is_on_one_node.then(|| "127.0.0.1".into()))
            .or_else(|| variable("MASTER_ADDR"))
            .map_or_else(|| host_in_slurms_list(variable, launcher == "SLURM_PROCID", rank), Ok)?;
        // Below the ports that Linux hands out. MASTER_PORT itself is torchrun's.
        let of_key = key.bytes().fold(0, |sum, byte| (sum * 31 + u32::from(byte)) % 10_000);
        Ok(Self { rank, ranks, local_rank, key, host, port: port.unwrap_or(20_000 + of_key as u16) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRUN: &str = "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=8(x2) \
                        SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=gpu-[03-04]";
    const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4";

    fn job(variables: &str, meet_at: Option<&str>) -> Result<Job> {
        let pairs = || variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        Job::from_variables(
            |wanted| pairs().find(|(name, _)| *name == wanted).map(|(_, value)| value.into()),
            meet_at,
        )
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let place =
            |variables: &str| job(variables, None).map(|job| (job.rank, job.ranks, job.local_rank, job.host));
        assert_eq!(place(SRUN), Ok((9, 16, 1, "gpu-03".into())));
        assert_eq!(
            place(&format!("{MPIRUN} {SRUN} SLURM_JOB_NODELIST=gpu-[02-04]")),
            Ok((5, 8, 1, "gpu-02".into()))
        );
        assert_eq!(place(&format!("RANK= WORLD_SIZE= LOCAL_RANK= {SRUN}")), place(SRUN));
        assert!(place("RANK=0 WORLD_SIZE=99999999999 LOCAL_RANK=0").unwrap_err().contains("the most is"));
        let rank_0_on = |node| place(&format!("SLURM_PROCID=0 SLURMD_NODENAME={node} {SRUN}"));
        assert!(
            rank_0_on("gpu-03").is_ok() && rank_0_on("gpu-04").unwrap_err().ends_with("--meet-at gpu-04")
        );
        let torchrun = format!("RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 MASTER_ADDR=head {SRUN}");
        assert_eq!(place(&torchrun), Ok((2, 4, 0, "head".into())));
        // srun sets two of MPICH's variables as well.
        assert_eq!(place(&format!("PMI_RANK=0 PMI_SIZE=2 {SRUN}")), place(SRUN));
        assert_eq!(
            place("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2"),
            Ok((1, 2, 1, "127.0.0.1".into()))
        );
        assert_ne!(
            job(SRUN, None).unwrap().port,
            job(&format!("SLURM_STEP_ID=1 {SRUN}"), None).unwrap().port
        );
    }

    #[test]
    #[cfg(unix)]
    fn two_jobs_of_mpich_on_one_machine_keep_apart() {
        use std::{
            io::Write,
            os::{fd::AsRawFd, unix::net::UnixStream},
        };
        let [one, same, other] = ["kvs_7_0", "kvs_7_0", "kvs_8_0"].map(|name| {
            let (mut launcher, own) = UnixStream::pair().unwrap();
            write!(launcher, "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname={name}\ncmd=finalize_ack\n")
                .unwrap();
            let variables = "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 PMI_FD=";
            job(&format!("{variables}{}", own.as_raw_fd()), None).unwrap()
        });
        assert!(one == same && one.key != other.key && one.port != other.port);
    }

    #[test]
    fn the_meeting_place_is_named_or_asked_for() {
        assert!(job(MPIRUN, None).unwrap_err().contains("which has rank 0"));
        let usual = job(MPIRUN, Some("head")).unwrap().port;
        let places = ["head:99", "[fe80::1]:99", "[::1]"]
            .map(|given| job(MPIRUN, Some(given)).map(|job| (job.host, job.port)));
        assert_eq!(places, [Ok(("head".into(), 99)), Ok(("fe80::1".into(), 99)), Ok(("::1".into(), usual))]);
        assert_eq!(job(MPIRUN, Some("::1")), job(MPIRUN, Some("[::1]")));
        assert!(job(MPIRUN, Some("head:http")).is_err() && job("SLURM_PROCID=0", None).is_err());
        assert_eq!(["a,b[1-2]", "r[1-2]n[07,9].x,y", "n1"].map(first_node), ["a", "r1n07.x", "n1"]);
    }
}
