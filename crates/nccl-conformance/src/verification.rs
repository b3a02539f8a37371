//! The order of the runs, and what each one shows.

use std::{collections::BTreeMap, time::Instant};

use nccl_build::{Collective, DataType, Family, Op};

use crate::{
    Library, Options, Result,
    cases::Depth,
    evidence::Parts,
    hazards::Hazard,
    report::{Report, Run, Speed, Status},
    speed::Point,
    supervisor,
    task::{Message, Task, Way, Work},
};

/// An even number, so that each library goes first as often.
const ROUNDS: usize = 6;
/// Most machines have none of these for all-reduce, and PAT for the other two.
const RARE_ALGORITHMS: &str = "PAT,NVLS,NVLSTree,CollNetDirect,CollNetChain";

pub struct Verification<'a> {
    pub options: &'a Options,
    pub report: Report,
    pub on_run: &'a dyn Fn(&Run),
}

impl Verification<'_> {
    fn task(&self, library: &Library, way: Way, work: Work) -> Task {
        let Options { seed, ranks, is_thorough, .. } = *self.options;
        let is_full =
            work == Work::Windows || is_thorough && !matches!(work, Work::Calls { is_blocking: false, .. });
        let (depth, kernels) =
            (if is_full { Depth::Full } else { Depth::Sample }, library.kernels.to_string());
        // Each run then samples other shapes.
        let seed = seed.wrapping_add(self.report.runs.len() as u64);
        Task {
            library: library.path.clone(),
            kernels,
            is_older_code: library.is_older_code,
            way,
            work,
            depth,
            seed,
            ranks,
            own: Vec::new(),
        }
    }

    /// Why a run that gave no wrong result does not show what it is named for.
    fn unproven(task: &Task, run: &Run) -> Option<String> {
        match task.work {
            _ if run.right == 0 && run.unavailable > 0 => Some("NCCL has no such algorithm here".into()),
            _ if run.right == 0 && !matches!(task.work, Work::Timing { .. }) => {
                Some("the library holds no call for it".into())
            }
            _ if task.work.is_on_windows() && run.ran.symmetric_kernels.is_empty() => {
                Some("the results were right, but no symmetric kernel ran".into())
            }
            Work::Timing { .. } => None,
            _ if task.work.is_on_windows() => None,
            _ => (!run.ran.has_transport(task.way.transport()))
                .then(|| "the results were right, but NCCL took another transport".into()),
        }
    }

    fn run(&self, task: &Task) -> (Run, Vec<Message>, String) {
        let started = Instant::now();
        let (outcome, log) = supervisor::run(task, self.options, self.report.gpus);
        let said = outcome.clone().unwrap_or_default();
        let [right, refused, unavailable] = [Message::Right, Message::Refused, Message::Unavailable]
            .map(|kind| said.iter().filter(|message| **message == kind).count());
        let (name, seconds) = (task.to_string(), started.elapsed().as_secs_f64());
        let mut run = Run {
            name,
            status: Status::Passed,
            reason: None,
            right,
            refused,
            unavailable,
            ran: Parts::default(),
            seconds,
        };
        run.ran.read(&log);
        (run.status, run.reason) = match (outcome, Self::unproven(task, &run)) {
            (Err(why), _) => (Status::Failed, Some(why)),
            (Ok(said), _) if matches!(said[..], [Message::Skipped(_)]) => (
                Status::Skipped,
                said.into_iter()
                    .find_map(|message| if let Message::Skipped(why) = message { Some(why) } else { None }),
            ),
            (_, Some(why)) => (Status::Skipped, Some(why)),
            _ => (Status::Passed, None),
        };
        (run, said, log)
    }

    fn note(&mut self, run: Run) {
        (self.on_run)(&run);
        self.report.runs.push(run);
    }

    /// Returns whether this way cannot be had at all.
    fn check(&mut self, way: Way, work: Work) -> bool {
        let (library, options) = (&self.options.library, self.options);
        let task = self.task(library, way, work);
        if !task.to_string().contains(&options.only) {
            return false;
        }
        let (mut run, said, log) = self.run(&task);
        let must_warn = matches!(task.work, Work::Forced(_, None)) && !library.kernels.has(Family::CollNet);
        if must_warn && run.status == Status::Passed && !log.contains("CollNet is enabled") {
            (run.status, run.reason) =
                (Status::Failed, Some("the library did not warn that it has no CollNet".into()));
        }
        for message in &said {
            match message {
                Message::Version(code) => self.report.version = Some(*code),
                Message::Lacks(name) => _ = self.report.lacks.insert(name.clone()),
                _ => {}
            }
        }
        if run.right > 0 || run.status == Status::Failed {
            self.report.ran.add(&run.ran);
        }
        self.note(run);
        matches!(said[..], [Message::Skipped(_)])
    }

    /// Returns the fastest way that this library has here.
    pub fn check_all(&mut self) -> Way {
        let calls = |is_blocking, tries_refusals| Work::Calls { is_blocking, tries_refusals };
        let fastest =
            if self.check(Way::PeerToPeer, calls(true, false)) { Way::Sockets } else { Way::PeerToPeer };
        if fastest == Way::PeerToPeer {
            self.check(Way::SharedMemory, calls(true, false));
        }
        self.check(Way::Sockets, calls(true, true));
        // A hang costs the whole timeout, and one that is in every run should cost it only a few times.
        if self.report.runs.iter().any(|run| run.status == Status::Failed) {
            return fastest;
        }
        if fastest == Way::PeerToPeer && !self.check(fastest, Work::Windows) {
            self.check(fastest, Work::Hazard(Hazard::LateInput));
            self.check(fastest, Work::Hazard(Hazard::WindowsInCapture));
        }
        self.check(Way::Sockets, Work::Hazard(Hazard::StrayConnections));
        self.check(Way::Sockets, calls(false, true));
        for (algorithm, protocol) in ["Ring", "Tree"]
            .into_iter()
            .flat_map(|algorithm| ["LL", "LL128", "Simple"].map(|protocol| (algorithm, protocol)))
        {
            let work = Work::Forced(algorithm.into(), Some(protocol.into()));
            // LL128 needs writes of 128 bytes to arrive whole, which sockets and PCIe do not promise.
            let has_ll128 =
                self.report.ran.protocols.contains("LL128") || self.report.gpus < self.options.ranks;
            match (work.forces_ll128(), fastest) {
                (true, Way::PeerToPeer) if !has_ll128 => {}
                (true, Way::Sockets) if !self.options.orders_sockets => {}
                _ => _ = self.check(fastest, work),
            }
        }
        self.check(fastest, Work::Forced(RARE_ALGORITHMS.into(), None));
        fastest
    }

    /// Times both libraries in turn, each in a new process each time.
    pub fn compare(&mut self, other: &Library, way: Way) -> Result<()> {
        let libraries = [&self.options.library, other];
        let is_held = |call: &Collective| {
            libraries.iter().all(|library| library.kernels.serves(*call, Op::Sum, DataType::F32))
        };
        let calls = [Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter]
            .into_iter()
            .filter(is_held);
        let calls: Vec<_> = calls.map(|call| call.to_string()).collect();
        if calls.is_empty() {
            return Err("no call can be timed: both libraries must hold all_reduce:sum:f32, all_gather or reduce_scatter:sum:f32".into());
        }
        let work = Work::Timing {
            calls,
            with_windows: way == Way::PeerToPeer && !self.report.ran.symmetric_kernels.is_empty(),
        };
        let (mut times, mut transports) =
            (BTreeMap::<_, [Vec<f64>; 2]>::new(), std::collections::BTreeSet::new());
        for (round, side) in
            (0..ROUNDS).flat_map(|round| [round % 2, 1 - round % 2].map(|side| (round, side)))
        {
            let (mut run, said, _) = self.run(&self.task(libraries[side], way, work.clone()));
            run.name = format!(
                "{} of {}, round {} of {ROUNDS}",
                run.name,
                ["the library", "the other"][side],
                round + 1
            );
            match run.status {
                Status::Skipped if way != Way::Sockets => {
                    self.note(run);
                    return self.compare(other, Way::Sockets);
                }
                Status::Passed => {
                    (self.on_run)(&Run { reason: Some(format!("{:.0} s", run.seconds)), ..run.clone() })
                }
                _ => {
                    self.note(Run { status: Status::Failed, ..run });
                    return Ok(());
                }
            }
            transports.extend(run.ran.transports);
            for message in said {
                if let Message::Timed(call, windows, bytes, time) = message {
                    times.entry((call, windows, bytes)).or_default()[side].push(time);
                }
            }
        }
        let (ranks, tolerance) = (self.options.ranks, self.options.tolerance);
        let points = times.into_iter().filter(|(_, [own, other])| own.len() == other.len()).map(
            |(key, [own, other])| {
                Point::new(
                    key,
                    &own.into_iter().zip(other).map(<[f64; 2]>::from).collect::<Vec<_>>(),
                    ranks,
                    tolerance,
                )
            },
        );
        self.report.speed = Some(Speed {
            against: other.path.clone(),
            transports,
            rounds: ROUNDS,
            tolerance,
            points: points.collect(),
        });
        Ok(())
    }
}
