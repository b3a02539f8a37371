//! Starts the ranks for each setting, counts their reports, and notices a hang.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Sender},
    thread,
    time::{Duration, Instant},
};

use nccl_build::{Family, Kernels, internal::Manifest};

use crate::{Args, Result, cases::SETTINGS, rank::TAG};

/// No rank outlives a run that failed.
struct Ranks(Vec<Child>);

impl Drop for Ranks {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

struct Run<'a> {
    args: &'a Args,
    gpus: usize,
    library: PathBuf,
    kernels: Kernels,
    older_code: bool,
}

/// Sends each report on with its rank, and `exited` at the end. NCCL's log is shown if the user asked for one.
fn forward(rank: usize, child: &mut Child, reports: Sender<(usize, String)>) {
    let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
    thread::spawn(move || {
        for line in stdout.lines().map_while(|line| line.ok()) {
            match line.split_once(TAG) {
                Some((_, report)) => drop(reports.send((rank, report.to_owned()))),
                None if line.contains("CollNet is enabled") => {
                    drop(reports.send((rank, "collnet-warning ".into())))
                }
                None if std::env::var_os("NCCL_DEBUG").is_some() => eprintln!("{line}"),
                None => {}
            }
        }
        drop(reports.send((rank, "exited ".into())));
    });
}

impl Run<'_> {
    fn start(&self, rank: usize, setting: usize) -> std::io::Result<Child> {
        let args = self.args;
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            format!("--rank={rank}"),
            format!("--setting={setting}"),
            format!("--ranks={}", args.ranks),
        ]);
        command.args([format!("--kernels={}", self.kernels), format!("--seed={}", args.seed)]);
        command.args(args.quick.then_some("--quick")).args(self.older_code.then_some("--older-code"));
        command
            .env_remove("NCCL_ALGO")
            .env_remove("NCCL_PROTO")
            .envs(SETTINGS[setting].variables.iter().copied());
        if args.library.is_some() {
            command.env("LD_PRELOAD", &self.library);
        }
        if self.gpus < args.ranks.into() {
            // NCCL lets ranks share a GPU only if it takes them for different hosts.
            command.env("NCCL_HOSTID", format!("conformance-{rank}"));
            command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
        }
        if SETTINGS[setting].forces_ll128() {
            // NCCL would copy the start of each message itself, past ordered_recv.rs.
            command.env("NCCL_SOCKET_INLINE", "0");
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    }

    /// How often each kind of report came from rank 0.
    fn under(&self, setting: usize) -> Result<BTreeMap<String, usize>> {
        let (sender, reports) = mpsc::channel();
        let mut ranks = Ranks(Vec::new());
        for rank in 0..self.args.ranks.into() {
            let mut child =
                self.start(rank, setting).map_err(|error| format!("cannot start a rank: {error}"))?;
            forward(rank, &mut child, sender.clone());
            ranks.0.push(child);
        }
        let mut doing = vec!["starting".to_owned(); ranks.0.len()];
        let mut counts = vec![BTreeMap::new(); ranks.0.len()];
        while !counts.iter().all(|counts| counts.contains_key("exited")) {
            let (rank, report) =
                reports.recv_timeout(Duration::from_secs(self.args.timeout)).map_err(|_| {
                    format!("hang: no progress for {} s in {}", self.args.timeout, doing.join(" | "))
                })?;
            let (kind, text) = report.split_once(' ').unwrap_or((&report, ""));
            match kind {
                "begin" => doing[rank] = text.to_owned(),
                "failed" => return Err(format!("rank {rank}, {}: {text}", doing[rank])),
                "exited" if !counts[rank].contains_key("done") => {
                    return Err(format!("rank {rank} died in {}", doing[rank]));
                }
                "library" if Path::new(text) != self.library => {
                    return Err(format!("rank {rank} loaded {text}"));
                }
                "version" if rank == 0 && setting == 0 => println!("version: {text}"),
                "skipped" if rank == 0 && setting == 0 => println!("skipped: {text}"),
                "id" => {
                    // A rank that cannot be written to has died, and its reader says so.
                    ranks
                        .0
                        .iter_mut()
                        .filter_map(|child| child.stdin.take())
                        .for_each(|mut stdin| drop(writeln!(stdin, "{text}")));
                }
                _ => {}
            }
            *counts[rank].entry(kind.to_owned()).or_insert(0) += 1;
        }
        let results = |counts: &BTreeMap<String, usize>| {
            ["right", "refused", "unavailable"].map(|kind| counts.get(kind).copied())
        };
        if counts.iter().any(|other| results(other) != results(&counts[0])) {
            return Err(format!("the ranks disagree: {counts:?}"));
        }
        Ok(counts.swap_remove(0))
    }
}

fn is_before_sm_90(gencode: &str) -> bool {
    let digits = gencode.trim_start_matches("arch=compute_").split(|c: char| !c.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse::<u32>().ok()).is_some_and(|number| number < 90)
}

pub fn run(args: &Args, gpus: usize) -> Result<()> {
    let library = match &args.library {
        Some(path) => {
            path.canonicalize().map_err(|error| format!("--library {}: {error}", path.display()))?
        }
        None => nccl_sys::loaded_library().path,
    };
    // The manifest beside the library says what it holds. Any other library must hold everything.
    let plan = library
        .ancestors()
        .nth(2)
        .and_then(|prefix| Manifest::read(prefix).ok())
        .map(|manifest| manifest.plan);
    let kernels =
        args.kernels.clone().or_else(|| plan.as_ref()?.kernels.parse().ok()).unwrap_or_else(Kernels::all);
    let older_code = plan.is_some_and(|plan| plan.gencode.iter().all(|gencode| is_before_sm_90(gencode)));
    let run = Run { args, gpus, library, kernels, older_code };
    println!(
        "library: {}\nkernels: {}\n{} ranks on {gpus} GPU(s)",
        run.library.display(),
        run.kernels,
        args.ranks
    );
    let (mut right, mut refused) = (0, 0);
    let only = args.only.as_deref().unwrap_or_default();
    let chosen: Vec<_> =
        SETTINGS.iter().enumerate().filter(|(_, setting)| setting.to_string().contains(only)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = SETTINGS.iter().map(ToString::to_string).collect();
        return Err(format!("--only {only} matches none of:\n{}", names.join("\n")));
    }
    for (index, setting) in chosen {
        let started = Instant::now();
        let counts = run.under(index).map_err(|why| format!("with {setting}: {why}"))?;
        let count = |kind: &str| counts.get(kind).copied().unwrap_or(0);
        println!(
            "{setting}: {} right, {} refused, {} with no such algorithm ({:.0} s)",
            count("right"),
            count("refused"),
            count("unavailable"),
            started.elapsed().as_secs_f64()
        );
        if setting.may_fail && !run.kernels.has(Family::CollNet) && count("collnet-warning") == 0 {
            return Err("CollNet was enabled, and the library did not warn that it has none".into());
        }
        right += count("right");
        refused += count("refused");
    }
    println!("PASSED: {right} right, {refused} refused, no wrong result, no hang");
    Ok(())
}
