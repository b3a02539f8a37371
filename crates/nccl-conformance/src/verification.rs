//! The order of the runs.

use std::time::{Duration, Instant};

use nccl_build::{Collective::*, DataType, Error, Family, Op};

use crate::{
    Library, Options, Result,
    crew::Crew,
    evidence::Parts,
    report::{Report, Run, Speed, Status},
    speed::{Finding, LOOKS, Point},
    task::{Depth, Hazard, Message, Obstacle, Task, Timed, Way, Work},
    verdict::{self, Counts, Verdict},
};

/// Of the larger buffer, in bytes.
const TIMED_SIZES: [usize; 6] = [256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];
/// After this, calls that are still in doubt get no more rounds.
const TIMING_BUDGET: Duration = Duration::from_secs(45);

pub struct Verification<'a> {
    options: &'a Options,
    crew: &'a mut Crew,
    on_run: &'a dyn Fn(&Run),
    /// Those that may still be had here, the fastest first.
    ways: Vec<Way>,
    started: u64,
    pub report: Report,
}

impl<'a> Verification<'a> {
    pub fn new(options: &'a Options, crew: &'a mut Crew, on_run: &'a dyn Fn(&Run)) -> Self {
        let report = Report {
            format: 1,
            library: options.library.path.clone(),
            kernels: options.library.kernels.to_string(),
            gpus: crew.gpus,
            ranks: crew.ranks(),
            members: crew.members.clone(),
            ..Report::default()
        };
        let on_one_machine = [Way::PeerToPeer, Way::SharedMemory, Way::Sockets, Way::TwoHosts, Way::OneRank];
        let ways =
            if crew.members.is_empty() { on_one_machine.into() } else { vec![Way::Site, Way::OneRank] };
        Self { options, crew, on_run, ways, started: 0, report }
    }

    fn task(&self, way: Way, work: Work) -> Task {
        let Options { seed, is_thorough, library, .. } = self.options;
        let is_full =
            work == Work::Windows || *is_thorough && !matches!(work, Work::Calls { is_blocking: false, .. });
        let ranks = if way == Way::OneRank { 1 } else { self.report.ranks };
        Task {
            kernels: library.kernels.to_string(),
            is_older_code: library.is_older_code,
            way,
            work,
            depth: if is_full { Depth::Full } else { Depth::Sample },
            // Each run then samples other shapes.
            seed: seed.wrapping_add(self.started),
            ranks,
            shares_gpus: self.report.gpus < ranks,
            own: Vec::new(),
        }
    }

    /// Nothing if the task is not wanted, or is known to be in vain.
    fn run(&mut self, task: &Task) -> Option<(Run, Vec<Message>)> {
        let name = task.to_string();
        if self.crew.is_broken || !self.ways.contains(&task.way) || !name.contains(&self.options.only) {
            return None;
        }
        self.started += 1;
        let (started, outcome) = (Instant::now(), self.crew.run(task));
        let [right, refused, unavailable] = [Message::Right, Message::Refused, Message::Unavailable]
            .map(|kind| outcome.printed.iter().filter(|message| **message == kind).count());
        let has_collnet = self.options.library.kernels.has(Family::CollNet);
        let verdict = match (outcome.failure, &outcome.obstacle) {
            (Some(why), _) => Verdict::Failed(why),
            (_, Some(Obstacle::Other(why))) => Verdict::Skipped(why.clone()),
            (_, Some(obstacle)) => Verdict::NoSuchWay(obstacle.to_string()),
            _ => {
                verdict::judge(task.way, &task.work, Counts { right, unavailable }, has_collnet, &outcome.log)
            }
        };
        if let Verdict::NoSuchWay(_) = verdict {
            let cannot_share = outcome.obstacle == Some(Obstacle::RanksCannotShare);
            self.ways.retain(|way| *way != task.way && !(cannot_share && *way == Way::SharedMemory));
        }
        if outcome.obstacle == Some(Obstacle::ExclusiveGpu) {
            self.report.skipped = Some(Obstacle::ExclusiveGpu.to_string());
        }
        for message in &outcome.printed {
            match message {
                Message::Version(code) => _ = self.report.version.get_or_insert(*code),
                Message::Lacks(name) => _ = self.report.lacks.insert(name.clone()),
                Message::SetAside(name) => _ = self.report.set_aside.insert(name.clone()),
                _ => {}
            }
        }
        let (status, reason) = match verdict {
            Verdict::Passed => (Status::Passed, None),
            Verdict::Skipped(why) | Verdict::NoSuchWay(why) => (Status::Skipped, Some(why)),
            Verdict::Failed(why) => (Status::Failed, Some(why)),
        };
        let (ran, seconds) = (Parts::in_log(&outcome.log), started.elapsed().as_secs_f64());
        Some((Run { name, status, reason, right, refused, unavailable, ran, seconds }, outcome.printed))
    }

    fn note(&mut self, run: Run) {
        if run.right > 0 || run.status == Status::Failed {
            self.report.ran.add(&run.ran);
        }
        (self.on_run)(&run);
        self.report.runs.push(run);
    }

    /// Returns whether it was skipped.
    fn check(&mut self, way: Way, work: Work) -> bool {
        let Some((run, _)) = self.run(&self.task(way, work)) else { return false };
        let was_skipped = run.status == Status::Skipped;
        self.note(run);
        was_skipped
    }

    /// Nothing if the ranks have no way to talk.
    fn fastest(&self) -> Option<Way> {
        self.ways.first().copied().filter(|way| ![Way::TwoHosts, Way::OneRank].contains(way))
    }

    fn check_on_fastest(&mut self, work: Work) {
        while let Some(way) = self.fastest() {
            // LL128 needs writes of 128 bytes to arrive whole, which sockets and PCIe do not promise.
            let has_ll128 = match way {
                Way::Sockets => self.options.orders_sockets,
                Way::Site => self.report.ran.protocols.contains("LL128"),
                _ => self.report.ran.protocols.contains("LL128") || self.report.gpus < self.report.ranks,
            };
            if has_ll128 || !work.forces_ll128() {
                self.check(way, work.clone());
            }
            if self.ways.contains(&way) {
                break;
            }
        }
    }

    pub fn check_all(&mut self) {
        let calls = |is_blocking, tries_refusals| Work::Calls { is_blocking, tries_refusals };
        let rare = |algorithm: &str| Work::Forced(algorithm.into(), None);
        let (direct, network) = match self.report.members.is_empty() {
            true => (Way::PeerToPeer, Way::Sockets),
            false => (Way::Site, Way::Site),
        };
        self.check(Way::PeerToPeer, calls(true, false));
        self.check(Way::SharedMemory, calls(true, false));
        self.check(network, calls(true, true));
        // A hang costs the whole timeout, and one that is in every run should cost it only a few times.
        if self.report.runs.iter().any(|run| run.status == Status::Failed) {
            return;
        }
        self.check(Way::OneRank, Work::Edges);
        self.check_on_fastest(Work::Edges);
        let has_gpu_each = self.report.gpus >= self.report.ranks;
        if (has_gpu_each || direct != network) && !self.check(direct, Work::Windows) {
            self.check(direct, Work::InARow { on_windows: true });
            self.check(direct, Work::Hazard(Hazard::LateInput));
            self.check(direct, Work::Hazard(Hazard::WindowsInCapture));
        }
        self.check(Way::PeerToPeer, Work::InARow { on_windows: false });
        self.check(network, Work::InARow { on_windows: false });
        self.check(Way::Sockets, Work::Hazard(Hazard::StrayConnections));
        self.check(network, calls(false, true));
        for algorithm in ["Ring", "Tree"] {
            for protocol in ["LL", "LL128", "Simple"] {
                self.check_on_fastest(Work::Forced(algorithm.into(), Some(protocol.into())));
            }
        }
        // NCCL has PAT only with one rank on each host, and NVLS_TREE only with several on each of several.
        self.check(network, rare("PAT"));
        if has_gpu_each {
            self.check(direct, rare("NVLS"));
            if self.report.ranks >= 4 && self.report.ran.algorithms.contains("NVLS") {
                self.check(Way::TwoHosts, rare("NVLSTree"));
            }
            for algorithm in ["NVLSTree", "CollNetDirect", "CollNetChain"] {
                self.check(Way::Site, rare(algorithm));
            }
        }
    }

    fn calls_to_time(&self, other: &Library, way: Way) -> Vec<Timed> {
        let libraries = [&self.options.library, other];
        let is_held =
            |call: &_| libraries.iter().all(|library| library.kernels.serves(*call, Op::Sum, DataType::F32));
        // Processes that share a GPU take turns on it, and sockets on loopback are slow.
        let task = self.task(way, Work::Windows);
        let is_slow = way == Way::Sockets || task.shares_gpus && !task.is_one_process();
        let has_windows = !is_slow && way != Way::SharedMemory;
        let mut calls = Vec::new();
        for call in [AllGather, AllReduce, ReduceScatter].into_iter().filter(is_held) {
            for windows in [false, true].into_iter().filter(|windows| has_windows || !windows) {
                let sizes = &TIMED_SIZES[..if is_slow { 4 } else { TIMED_SIZES.len() }];
                calls.extend(sizes.iter().map(|&bytes| Timed { call: call.to_string(), windows, bytes }));
            }
        }
        calls
    }

    /// Each round is a new process with both libraries in it, since where memory falls in one process favours one.
    pub fn compare(&mut self, other: &Library) -> Result<(), Error> {
        let Some(way) = self.fastest() else { return Ok(()) };
        let mut all: Vec<_> =
            self.calls_to_time(other, way).into_iter().map(|call| (call, Vec::new())).collect();
        if all.is_empty() {
            return Err(Error::new(
                "no call can be timed: both libraries must hold all_reduce:sum:f32, all_gather or reduce_scatter:sum:f32",
                "leave --against out, or build with one of those calls",
            ));
        }
        let (counts, tolerance, started) =
            ([self.report.ranks, all.len()], self.options.tolerance, Instant::now());
        let point = |(call, rounds): &(Timed, Vec<_>)| Point::new(call, rounds, counts, tolerance);
        let mut speed = Speed { against: other.path.clone(), tolerance, ..Speed::default() };
        for rounds in LOOKS {
            let in_doubt = all
                .iter()
                .filter(|timed| point(timed).is_none_or(|point| point.verdict == Finding::CannotTell));
            let calls: Vec<_> = in_doubt.map(|(call, _)| call.clone()).collect();
            let has_failed = all.iter().filter_map(point).any(|point| point.slower);
            if calls.is_empty() || has_failed || speed.rounds > 0 && started.elapsed() > TIMING_BUDGET {
                break;
            }
            while speed.rounds < rounds {
                let work = Work::Timing { calls: calls.clone(), loads_other_first: speed.rounds % 2 == 1 };
                let Some((run, printed)) = self.run(&self.task(way, work)) else { return Ok(()) };
                if run.status != Status::Passed {
                    let has_other_way = !self.ways.contains(&way);
                    self.note(Run { status: if has_other_way { run.status } else { Status::Failed }, ..run });
                    return if has_other_way { self.compare(other) } else { Ok(()) };
                }
                speed.rounds += 1;
                speed.transports.extend(run.ran.transports.clone());
                (self.on_run)(&Run {
                    reason: Some(format!("round {} ({:.0} s)", speed.rounds, run.seconds)),
                    ..run
                });
                for message in printed {
                    if let Message::Measured(call, round) = message {
                        all.iter_mut()
                            .filter(|(own, _)| *own == call)
                            .for_each(|(_, rounds)| rounds.push(round));
                    }
                }
            }
            // A release without windows has measured nothing on them.
            all.retain(|(_, rounds)| !rounds.is_empty());
        }
        self.report.speed = Some(Speed { points: all.iter().filter_map(point).collect(), ..speed });
        Ok(())
    }
}
