//! Makes the calls of a task, and compares each result with the CPU's.

use nccl_build::{Collective, Kernels};

use crate::{
    Result,
    cases::{self, Call, Group},
    layout::Layout,
    nccl::{INVALID_USAGE, SUCCESS, Status},
    ranks::Ranks,
    task::{Message, Task, Work},
};

const FIRST_WITH_FP8: i32 = 22400;

struct Checker<'a> {
    ranks: &'a Ranks,
    memory: Vec<u64>,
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
        Message::Begin(if group.is_graph { format!("a graph of {text}") } else { text }).send();
        let mut placed = Vec::new();
        for ((lane, place), mut address) in each.iter().zip(self.memory.iter().copied()) {
            for call in calls {
                let layout = Layout::new(call, place.rank, place.ranks);
                cuda.upload(*lane, address, &layout.before)?;
                let next = address + layout.before.len() as u64;
                placed.push((std::mem::replace(&mut address, next), layout));
            }
        }

        let captured = || each.iter().map(|(lane, _)| *lane).filter(|_| group.is_graph);
        captured().try_for_each(|lane| cuda.begin_capture(lane))?;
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
    let memory = if task.work == Work::Windows {
        ranks.allocate_windows(bytes)?
    } else {
        Some(ranks.allocate(bytes)?)
    };
    let Some(memory) = memory else { return Ok(Err("this release has no windows".into())) };
    let (checker, kernels) =
        (Checker { ranks, memory }, task.kernels.parse::<Kernels>().map_err(|error| error.to_string())?);

    let has_fp8 = nccl.version() >= FIRST_WITH_FP8;
    let reduces_fp8 = has_fp8 && !task.is_older_code && ranks.each.iter().all(|(lane, _)| lane.reduces_fp8);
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
            && (task.work != Work::Windows || calls[0].may_be_symmetric())
    });
    // An error would leave a capture unfinished.
    groups.iter_mut().for_each(|group| group.is_graph &= !task.work.may_be_unavailable());
    let (held, missing): (Vec<_>, Vec<_>) = groups.into_iter().partition(|Group { calls, .. }| {
        kernels.serves(calls[0].collective, calls[0].op, calls[0].data_type)
    });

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
