//! Makes the calls of a task, and compares each result with the CPU's.

use std::time::Duration;

use nccl_build::{Collective, Kernels};

use super::{
    Stop,
    cases::{self, Call, Group},
    copier::Copier,
    layout::Layout,
    nccl::{INVALID_USAGE, SUCCESS, Status},
    ranks::Ranks,
    skip, stranger,
};
use crate::{
    Result,
    task::{Hazard, Message, Task, Work},
};

const INVALID_ARGUMENT: Status = 4;
const FIRST_WITH_FP8: i32 = 22400;
const FIRST_WITH_PATIENT_BOOTSTRAP: i32 = 22700;
/// Calls with no wait between. NCCL's buffers and flags go round more than once in as many.
const IN_A_ROW: usize = 12;

struct Checker<'a> {
    ranks: &'a Ranks<'a>,
    memory: Vec<u64>,
    late: Option<Copier>,
}

/// A call on one rank, with its memory before and after.
struct Seen {
    call: Call,
    rank: usize,
    layout: Layout,
    actual: Vec<u8>,
}

impl Checker<'_> {
    fn run(&self, group: &Group) -> Result<(Status, Vec<Seen>)> {
        let (Ranks { nccl, cuda, each, .. }, calls) = (self.ranks, &group.calls);
        let text = calls.iter().map(Call::to_string).collect::<Vec<_>>().join(" + ");
        Message::begin(if group.is_graph { format!("a graph of {text}") } else { text });
        let (mut placed, mut lengths) = (Vec::new(), Vec::new());
        let uploads = self.late.as_ref().map_or(&self.memory, |late| &late.staging);
        for (((lane, place), memory), upload) in each.iter().zip(&self.memory).zip(uploads) {
            let mut offset = 0;
            for call in calls {
                let layout = Layout::new(call, place.rank, place.ranks);
                cuda.upload(*lane, upload + offset, &layout.before)?;
                let next = offset + layout.before.len() as u64;
                placed.push((memory + std::mem::replace(&mut offset, next), layout));
            }
            lengths.push(offset);
        }
        if let Some(late) = &self.late {
            for (index, bytes) in lengths.into_iter().enumerate() {
                let ends = [self.memory[index], late.staging[index]];
                late.start(self.ranks, index, ends, bytes as usize, Duration::from_millis(5))?;
            }
        }

        let issue = || {
            self.ranks.together(calls.len(), |index, place| {
                let statuses =
                    calls.iter().zip(&placed[index * calls.len()..]).map(|(call, (address, layout))| {
                        // SAFETY: the upload above succeeded, so the whole layout is device memory.
                        unsafe {
                            nccl.issue(
                                call,
                                place,
                                address + layout.send as u64,
                                address + layout.receive as u64,
                            )
                        }
                    });
                statuses.max().unwrap_or(SUCCESS)
            })
        };
        let (status, graphs) =
            if group.is_graph { self.ranks.capture(issue)? } else { (issue(), Vec::new()) };
        self.ranks.launch(&graphs)?;
        self.ranks.wait()?;
        graphs.into_iter().try_for_each(|graph| cuda.destroy(graph))?;

        let ends = each.iter().flat_map(|end| calls.iter().map(move |call| (end, call)));
        let seen = ends.zip(placed).map(|(((lane, place), call), (address, layout))| {
            Ok(Seen {
                call: *call,
                rank: place.rank,
                actual: cuda.download(*lane, address, layout.before.len())?,
                layout,
            })
        });
        Ok((status, seen.collect::<Result<_>>()?))
    }

    fn expect_right(&self, group: &Group, may_be_unavailable: bool) -> Result<()> {
        let (status, seen) = self.run(group)?;
        let has_no_algorithm = status == INVALID_USAGE
            || status != SUCCESS && self.ranks.nccl.last_error().contains("no algorithm");
        if may_be_unavailable && has_no_algorithm {
            Message::Unavailable.send();
            return Ok(());
        }
        // NCCL's host code knows no kernel for this, in any release so far.
        let is_alone = self.ranks.each.iter().all(|(_, place)| place.ranks == 1);
        if status == INVALID_ARGUMENT && is_alone && group.calls.iter().all(Call::is_fp8) {
            Message::Lacks("scaled FP8 sums of one rank".into()).send();
            return Ok(());
        }
        self.ranks.nccl.succeeded(status)?;
        for Seen { call, rank, layout, actual } in &seen {
            layout.check(call, actual).map_err(|why| format!("{why} (on rank {rank})"))?;
        }
        Message::Right.send();
        Ok(())
    }

    /// As a program does: a kernel writes the buffers, the call follows, a kernel reads them, and all that again on
    /// the same memory. Each time has other data, so a call that runs early, late or on old flags is wrong.
    fn expect_right_in_a_row(&self, copier: &Copier, call: Call, is_graph: bool) -> Result<()> {
        let (ranks @ Ranks { nccl, cuda, each, .. }, memory) = (self.ranks, &self.memory);
        Message::begin(format!(
            "{IN_A_ROW} {} of {call}",
            if is_graph { "replays of a graph" } else { "calls" }
        ));
        let layouts_of = |turn| {
            let call = Call { seed: call.seed ^ turn as u64, ..call };
            each.iter().map(|(_, place)| Layout::new(&call, place.rank, place.ranks)).collect::<Vec<_>>()
        };
        let turns: Vec<_> = (0..IN_A_ROW).map(layouts_of).collect();
        let (bytes, first) = (|index: usize| turns[0][index].before.len(), &turns[0]);
        let staged = |turn: usize, index: usize| copier.staging[index] + (turn * bytes(index)) as u64;
        let all = || (0..IN_A_ROW).flat_map(|turn| (0..each.len()).map(move |index| (turn, index)));
        all().try_for_each(|(turn, index)| {
            cuda.upload(each[index].0, staged(turn, index), &turns[turn][index].before)
        })?;

        let issue = || {
            ranks.together(1, |index, place| {
                let [send, receive] =
                    [first[index].send, first[index].receive].map(|at| memory[index] + at as u64);
                // SAFETY: the memory has room for the layout of any call.
                unsafe { nccl.issue(&call, place, send, receive) }
            })
        };
        let (status, graphs) = if is_graph { ranks.capture(issue)? } else { (SUCCESS, Vec::new()) };
        nccl.succeeded(status)?;
        for turn in 0..IN_A_ROW {
            for (index, (_, place)) in each.iter().enumerate() {
                // The ranks take turns at being late.
                let delay = Duration::from_micros(if turn % place.ranks == place.rank { 300 } else { 20 });
                copier.start(ranks, index, [memory[index], staged(turn, index)], bytes(index), delay)?;
            }
            if is_graph {
                ranks.launch(&graphs)?
            } else {
                nccl.succeeded(issue())?
            }
            (0..each.len()).try_for_each(|index| {
                copier.start(ranks, index, [staged(turn, index), memory[index]], bytes(index), Duration::ZERO)
            })?;
        }
        ranks.wait()?;
        graphs.into_iter().try_for_each(|graph| cuda.destroy(graph))?;
        for (turn, index) in all() {
            let ((lane, place), layout) = (each[index], &turns[turn][index]);
            let checked = layout.check(&call, &cuda.download(lane, staged(turn, index), bytes(index))?);
            checked.map_err(|why| format!("{why} (on rank {}, in number {})", place.rank, turn + 1))?;
        }
        Message::Right.send();
        Ok(())
    }

    /// The last of `calls` is not in the library, so none of them may run.
    fn expect_refusal(&self, calls: Vec<Call>) -> Result<()> {
        let term = calls[calls.len() - 1].term();
        let ((status, seen), printed) =
            (self.run(&Group { calls, is_graph: false })?, self.ranks.nccl.last_error());
        if status != INVALID_USAGE {
            return Err(format!(
                "NCCL returned {status} for a call that it should not hold, not ncclInvalidUsage"
            ));
        } else if !printed.contains(&format!("Add {term} to")) {
            return Err(format!("the error does not name {term}: {printed}"));
        } else if seen.iter().any(|seen| seen.layout.before != seen.actual) {
            return Err("a refused group changed memory".into());
        }
        Message::Refused.send();
        Ok(())
    }
}

pub fn run(ranks: &Ranks, task: &Task) -> Result<(), Stop> {
    let (largest, nccl) = (cases::largest(task.ranks), &ranks.nccl);
    let bytes = ((2 * task.ranks + 1) * largest).next_multiple_of(2 << 20);
    let is_sm_90_or_later = ranks.each.iter().all(|(lane, _)| lane.is_sm_90_or_later);
    let has = |hazard| task.work == Work::Hazard(hazard);
    if has(Hazard::LateInput) && !is_sm_90_or_later {
        return Err(skip("no kernel starts early before sm_90"));
    } else if has(Hazard::StrayConnections) && nccl.version() < FIRST_WITH_PATIENT_BOOTSTRAP {
        return Err(skip("before 2.27, any stray connection to a bootstrap port ends the job"));
    }
    let memory = if task.work.is_on_windows() {
        let memory = ranks.allocate_for_windows(bytes)?.ok_or(skip("this release has no windows"))?;
        ranks.register_windows(&memory, bytes, has(Hazard::WindowsInCapture))?;
        memory
    } else {
        ranks.allocate(bytes)?
    };
    let late = has(Hazard::LateInput).then(|| Copier::new(ranks, bytes)).transpose()?;
    let (checker, kernels) = (
        Checker { ranks, memory, late },
        task.kernels.parse::<Kernels>().map_err(|error| error.to_string())?,
    );

    let has_fp8 = nccl.version() >= FIRST_WITH_FP8;
    let reduces_fp8 = has_fp8 && !task.is_older_code && is_sm_90_or_later;
    let lacking =
        Collective::ALL.iter().filter(|collective| !nccl.has(**collective)).map(Collective::to_string);
    lacking
        .chain((!reduces_fp8).then(|| "FP8 reductions".into()))
        .for_each(|name| Message::Lacks(name).send());
    let mut groups = cases::groups(task.work.collectives(), task.ranks, task.seed, task.depth);
    groups.retain(|Group { calls, .. }| {
        let has_type =
            !calls[0].is_fp8() || if calls[0].collective.reduces() { reduces_fp8 } else { has_fp8 };
        has_type
            && nccl.has(calls[0].collective)
            && (!task.work.is_on_windows() || calls[0].may_be_symmetric())
    });
    // An error would leave a capture unfinished.
    groups.iter_mut().for_each(|group| group.is_graph &= !task.work.may_be_unavailable());
    let (mut served, missing): (Vec<_>, Vec<_>) = groups.into_iter().partition(|Group { calls, .. }| {
        kernels.serves(calls[0].collective, calls[0].op, calls[0].data_type)
    });

    if let Work::Hazard(hazard) = task.work {
        // Plain shapes, so that a failure is the hazard's.
        let plain = |call, count| Group { calls: vec![Call { count, skew: 0, ..call }], is_graph: false };
        served.dedup_by_key(|group| group.calls[0].collective);
        for call in served.iter().map(|group| group.calls[0]) {
            if hazard == Hazard::StrayConnections {
                stranger::scan_own_ports();
            }
            [1024, 1024, 1 << 18]
                .into_iter()
                .try_for_each(|count| checker.expect_right(&plain(call, count), false))?;
        }
        return Ok(());
    }
    if task.work == Work::Edges {
        let mut models: Vec<_> = served.iter().map(|group| group.calls[0]).collect();
        models.dedup_by_key(|call| (call.collective, call.op, call.data_type));
        let alone = |call| checker.expect_right(&Group { calls: vec![call], is_graph: false }, false);
        return Ok(cases::at_edges(&models, task.ranks).into_iter().try_for_each(alone)?);
    }
    if let Work::InARow { .. } = task.work {
        let copier = Copier::new(ranks, bytes)?;
        served.dedup_by_key(|group| group.calls[0].collective);
        for call in served.iter().map(|group| group.calls[0]) {
            for (bytes, is_graph) in
                [(1024, false), (1024, true), (largest / 16, false), (largest / 16, true)]
            {
                let count = bytes / cases::size(call.data_type);
                checker.expect_right_in_a_row(&copier, Call { count, skew: 0, ..call }, is_graph)?;
            }
        }
        return Ok(());
    }
    // Refusals come first, to show that the communicator still works after them.
    if let Work::Calls { tries_refusals: true, .. } = task.work {
        let mut small: Vec<Call> = served.iter().map(|group| Call { count: 5, ..group.calls[0] }).collect();
        small.dedup_by_key(|call| call.collective);
        let mut refused: Vec<_> = missing.iter().map(|group| Call { count: 7, ..group.calls[0] }).collect();
        refused.dedup_by_key(|call| (call.collective, call.op, call.data_type));
        for call in refused {
            checker.expect_refusal(vec![call])?;
            checker.expect_refusal([&small[..], &[call]].concat())?;
        }
        checker.expect_right(&Group { calls: small, is_graph: false }, false)?;
    }
    Ok(served.iter().try_for_each(|group| checker.expect_right(group, task.work.may_be_unavailable()))?)
}
