//! Starts the workers of one task, gathers what they say, and notices one that hangs or dies.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::{
    Options, Result,
    evidence::Parts,
    task::{Message, TAG, Task, VARIABLE, Way, Work},
};

/// The user's values of these would change what a task means.
const OURS: [&str; 8] = [
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_SYM_KERNEL",
    "NCCL_COMM_BLOCKING",
    "NCCL_P2P_DISABLE",
    "NCCL_SHM_DISABLE",
    "NCCL_HOSTID",
    "NCCL_DEBUG_SUBSYS",
];

/// With these, ranks of one process can share a GPU, if the library allows it at all. Lazy loading, or two
/// streams in one hardware queue, would have one rank's kernel wait for the other's end.
const SHARING: [(&str, &str); 7] = [
    ("NCCL_MULTI_RANK_GPU_ENABLE", "1"),
    ("NCCL_IGNORE_DISABLED_P2P", "2"),
    ("NCCL_P2P_LEVEL", "SYS"),
    ("NCCL_NVLS_ENABLE", "0"),
    ("NCCL_MNNVL_ENABLE", "0"),
    ("CUDA_MODULE_LOADING", "EAGER"),
    ("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
];

/// No worker outlives a run that failed.
struct Workers(Vec<Child>);

impl Drop for Workers {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn start(task: &Task, options: &Options, logs: &Path) -> std::io::Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    OURS.iter().for_each(|name| _ = command.env_remove(name));
    command.env(VARIABLE, serde_json::to_string(task)?).envs(task.work.variables());
    // A line for each call would be most of a small call's time.
    let subsystems = if matches!(task.work, Work::Timing { .. }) { "INIT" } else { "INIT,TUNING" };
    command
        .env("NCCL_DEBUG", "INFO")
        .env("NCCL_DEBUG_SUBSYS", subsystems)
        .env("NCCL_DEBUG_FILE", logs.join("%p"));
    // Another libnccl in the process would get the calls that this one makes to itself.
    if options.program_links_nccl {
        command.env("LD_PRELOAD", &task.library);
    } else if env::var("LD_PRELOAD").is_ok_and(|list| list.contains("libnccl.")) {
        command.env_remove("LD_PRELOAD");
    }
    command.envs(SHARING.into_iter().filter(|_| task.own.len() > 1));
    match task.way {
        Way::PeerToPeer => {}
        Way::SharedMemory => _ = command.env("NCCL_P2P_DISABLE", "1"),
        // Any NCCL lets ranks share a GPU if it takes them for different hosts.
        Way::Sockets => _ = command.env("NCCL_HOSTID", format!("verify-{}", task.own[0])),
    }
    command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1").env("NCCL_NET", "Socket");
    // NCCL would copy the start of each message itself, past a `recv` that keeps the order.
    command.envs(task.work.forces_ll128().then_some(("NCCL_SOCKET_INLINE", "0")));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
}

fn name_of(own: &[usize]) -> String {
    let numbers: Vec<_> = own.iter().map(usize::to_string).collect();
    format!("rank{} {}", if own.len() > 1 { "s" } else { "" }, numbers.join(" and "))
}

/// The kernels that NCCL chose for a call. Only rank 0 logs them, and `starts` says where each call's lines begin.
fn kernels_of(call: usize, starts: &[usize], log: &Path) -> String {
    let (log, mut parts) = (fs::read(log).unwrap_or_default(), Parts::default());
    let [start, end] =
        [call, call + 1].map(|call| starts.get(call).map_or(log.len(), |start| log.len().min(*start)));
    parts.read(&String::from_utf8_lossy(&log[start..end]));
    let names: Vec<_> = parts.rows().into_iter().skip(1).flat_map(|(_, names)| names).cloned().collect();
    if names.is_empty() { String::new() } else { format!(", by the kernel {}", names.join(" ")) }
}

/// What the first worker said.
fn supervise(tasks: &[Task], options: &Options, logs: &Path) -> Result<Vec<Message>> {
    let ((sender, messages), mut workers) = (mpsc::channel(), Workers(Vec::new()));
    for (index, task) in tasks.iter().enumerate() {
        let mut child =
            start(task, options, logs).map_err(|error| format!("cannot start a rank: {error}"))?;
        let (stdout, sender) =
            (BufReader::new(child.stdout.take().expect("stdout is piped")), sender.clone());
        thread::spawn(move || {
            let lines = stdout.split(b'\n').map_while(|line| line.ok());
            let said = lines.filter_map(|line| {
                serde_json::from_slice::<Message>(line.strip_prefix(TAG.as_bytes())?).ok()
            });
            said.map(Some).chain([None]).try_for_each(|message| sender.send((index, message)))
        });
        workers.0.push(child);
    }
    let (mut said, mut doing, mut left) =
        (vec![Vec::new(); tasks.len()], vec![vec!["its start".to_owned()]; tasks.len()], tasks.len());
    let (mut starts, first_log) = (vec![0], logs.join(workers.0[0].id().to_string()));
    while left > 0 {
        let place = |index: usize| {
            let (ranks, call) = (name_of(&tasks[index].own), doing[index].len() - 1);
            format!("{ranks} in {}{}", doing[index][call], kernels_of(call, &starts, &first_log))
        };
        let Ok((index, message)) = messages.recv_timeout(Duration::from_secs(options.timeout)) else {
            let stuck = (0..tasks.len()).filter(|&index| said[index].last() != Some(&Message::Done));
            return Err(format!(
                "hang: no progress for {} s: {}",
                options.timeout,
                stuck.map(place).collect::<Vec<_>>().join("; ")
            ));
        };
        match message {
            None if said[index].last() == Some(&Message::Done) => left -= 1,
            None => {
                let status = workers.0[index].wait().map_or(String::new(), |status| format!(" ({status})"));
                return Err(format!("crash{status}: {}", place(index)));
            }
            Some(Message::Failed(why)) => return Err(format!("{}: {why}", place(index))),
            Some(Message::Skipped(why)) => return Ok(vec![Message::Skipped(why)]),
            Some(Message::Begin(what, logged)) => {
                doing[index].push(what);
                starts.extend((index == 0).then_some(logged));
            }
            // A worker that cannot be written to has died, and its reader says so.
            Some(Message::Id(id)) => workers
                .0
                .iter_mut()
                .filter_map(|child| child.stdin.take())
                .for_each(|mut stdin| _ = stdin.write_all(&id)),
            Some(message) => said[index].push(message),
        }
    }
    let results = |said: &[Message]| {
        [Message::Right, Message::Refused, Message::Unavailable]
            .map(|kind| said.iter().filter(|message| **message == kind).count())
    };
    match said.iter().position(|other| results(other) != results(&said[0])) {
        Some(other) => Err(format!("ranks 0 and {other} disagree on which calls ran")),
        None => Ok(said.swap_remove(0)),
    }
}

/// What the first worker said or why the run failed, and NCCL's log.
pub fn run(task: &Task, options: &Options, gpus: usize) -> (Result<Vec<Message>>, String) {
    let all: Vec<_> = (0..task.ranks).collect();
    let per_process = if gpus < task.ranks && task.way != Way::Sockets { task.ranks } else { 1 };
    let tasks: Vec<_> = all.chunks(per_process).map(|own| Task { own: own.into(), ..task.clone() }).collect();
    let logs = match tempfile::tempdir() {
        Ok(logs) => logs,
        Err(error) => return (Err(format!("cannot create a folder for NCCL's log: {error}")), String::new()),
    };
    let said = supervise(&tasks, options, logs.path());
    let files =
        fs::read_dir(logs.path()).into_iter().flatten().filter_map(|entry| fs::read(entry.ok()?.path()).ok());
    let log: String = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    if env::var_os("NCCL_DEBUG").is_some_and(|level| level.eq_ignore_ascii_case("info")) {
        eprint!("{log}");
    }
    (said, log)
}
