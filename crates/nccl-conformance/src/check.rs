//! Makes the calls of a task, and compares each result with the CPU's.

use nccl_build::{Collective, Kernels};

use crate::{
    Result,
    cases::{self, Call, Group},
    cuda::Capture,
    hazards::{self, Hazard, LateWriter},
    layout::Layout,
    nccl::{INVALID_USAGE, SUCCESS, Status},
    ranks::Ranks,
    task::{Message, Task, Work},
};

const FIRST_WITH_FP8: i32 = 22400;
const FIRST_WITH_PATIENT_BOOTSTRAP: i32 = 22700;

struct Checker<'a> {
    ranks: &'a Ranks,
    memory: Vec<u64>,
    late: Option<LateWriter>,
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
        let (Ranks { nccl, cuda, each }, calls) = (self.ranks, &group.calls);
        let text = calls.iter().map(Call::to_string).collect::<Vec<_>>().join(" + ");
        Message::begin(if group.is_graph { format!("a graph of {text}") } else { text });
        let (mut placed, mut lengths) = (Vec::new(), Vec::new());
        let uploads = self.late.as_ref().map_or(self.memory.clone(), LateWriter::staging);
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
            (0..each.len())
                .try_for_each(|index| late.start(self.ranks, index, self.memory[index], lengths[index]))?;
        }

        let captured = || each.iter().map(|(lane, _)| *lane).filter(|_| group.is_graph);
        captured().try_for_each(|lane| cuda.begin_capture(lane, Capture::Relaxed))?;
        let status = self.ranks.together(calls.len(), |index, place| {
            let statuses =
                calls.iter().zip(&placed[index * calls.len()..]).map(|(call, (address, layout))| {
                    // SAFETY: the upload above succeeded, so the whole layout is device memory.
                    unsafe {
                        nccl.issue(call, place, address + layout.send as u64, address + layout.receive as u64)
                    }
                });
            statuses.max().unwrap_or(SUCCESS)
        });
        let graphs = captured().map(|lane| cuda.end_capture(lane)).collect::<Result<Vec<_>>>()?;
        captured().zip(&graphs).try_for_each(|(lane, graph)| cuda.launch(lane, *graph))?;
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
        self.ranks.nccl.succeeded(status)?;
        for Seen { call, rank, layout, actual } in &seen {
            layout.check(call, actual).map_err(|why| format!("{why} (on rank {rank})"))?;
        }
        Message::Right.send();
        Ok(())
    }

    /// The last of `calls` is not in the library, so none of them may run.
    fn expect_refusal(&self, calls: Vec<Call>) -> Result<()> {
        let term = calls[calls.len() - 1].term();
        let ((status, seen), said) =
            (self.run(&Group { calls, is_graph: false })?, self.ranks.nccl.last_error());
        if status != INVALID_USAGE {
            return Err(format!(
                "NCCL returned {status} for a call that it should not hold, not ncclInvalidUsage"
            ));
        } else if !said.contains(&format!("Add {term} to")) {
            return Err(format!("the error does not name {term}: {said}"));
        } else if seen.iter().any(|seen| seen.layout.before != seen.actual) {
            return Err("a refused group changed memory".into());
        }
        Message::Refused.send();
        Ok(())
    }
}

/// The inner error says why it cannot be done here.
pub fn run(ranks: &Ranks, task: &Task) -> Result<Result<()>> {
    let (bytes, nccl) = (((2 * task.ranks + 1) * cases::LARGEST).next_multiple_of(2 << 20), &ranks.nccl);
    let is_sm_90_or_later = ranks.each.iter().all(|(lane, _)| lane.is_sm_90_or_later);
    let has = |hazard| task.work == Work::Hazard(hazard);
    if has(Hazard::LateInput) && !is_sm_90_or_later {
        return Ok(Err("no kernel starts early before sm_90".into()));
    } else if has(Hazard::StrayConnections) && nccl.version() < FIRST_WITH_PATIENT_BOOTSTRAP {
        return Ok(Err("before 2.27, any stray connection to a bootstrap port ends the job".into()));
    }
    let memory = match task.work.is_on_windows() {
        true => ranks.allocate_windows(has(Hazard::WindowsInCapture), bytes)?,
        false => Some(ranks.allocate(bytes)?),
    };
    let Some(memory) = memory else { return Ok(Err("this release has no windows".into())) };
    let late = has(Hazard::LateInput).then(|| LateWriter::new(ranks, bytes)).transpose()?;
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
    let (mut held, missing): (Vec<_>, Vec<_>) = groups.into_iter().partition(|Group { calls, .. }| {
        kernels.serves(calls[0].collective, calls[0].op, calls[0].data_type)
    });

    if let Work::Hazard(hazard) = task.work {
        // Plain shapes, so that a failure is the hazard's.
        let plain = |call, count| Group { calls: vec![Call { count, skew: 0, ..call }], is_graph: false };
        held.dedup_by_key(|group| group.calls[0].collective);
        for call in held.iter().map(|group| group.calls[0]) {
            if hazard == Hazard::StrayConnections {
                hazards::scan_own_ports();
            }
            [1024, 1024, 1 << 18]
                .into_iter()
                .try_for_each(|count| checker.expect_right(&plain(call, count), false))?;
        }
        return Ok(Ok(()));
    }
    // Refusals come first, to show that the communicator still works after them.
    if let Work::Calls { tries_refusals: true, .. } = task.work {
        let mut small: Vec<Call> = held.iter().map(|group| Call { count: 5, ..group.calls[0] }).collect();
        small.dedup_by_key(|call| call.collective);
        let mut refused: Vec<_> = missing.iter().map(|group| Call { count: 7, ..group.calls[0] }).collect();
        refused.dedup_by_key(|call| (call.collective, call.op, call.data_type));
        for call in refused {
            checker.expect_refusal(vec![call])?;
            checker.expect_refusal([&small[..], &[call]].concat())?;
        }
        checker.expect_right(&Group { calls: small, is_graph: false }, false)?;
    }
    held.iter().try_for_each(|group| checker.expect_right(group, task.work.may_be_unavailable())).map(Ok)
}
