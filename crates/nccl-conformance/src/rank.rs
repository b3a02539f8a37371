//! One rank: makes the calls, checks them, and reports to the supervisor on stdout.

use std::{
    ffi::{CStr, c_void},
    process::ExitCode,
    ptr::null_mut,
};

use nccl_build::{Collective, DataType, Op};
use nccl_sys::*;

use crate::{
    Args, Result,
    cases::{self, Call, Setting},
    cuda::Cuda,
    data,
    layout::Layout,
    newer_calls::NewerCalls,
    ordered_recv,
};

/// Marks our lines, as NCCL logs to stdout too.
pub const TAG: &str = "@conformance ";

const FIRST_WITH_FP8: i32 = 22400;

fn report(kind: &str, text: impl std::fmt::Display) {
    println!("{TAG}{kind} {text}");
}

fn last_error() -> String {
    // SAFETY: NCCL returns a static, terminated string, and ignores the communicator.
    unsafe { CStr::from_ptr(ncclGetLastError(null_mut())) }.to_string_lossy().into_owned()
}

fn succeeded(status: ncclResult_t) -> Result<()> {
    if status == ncclSuccess { Ok(()) } else { Err(format!("NCCL error {status}: {}", last_error())) }
}

/// A non-blocking communicator answers before it is done.
fn when_done(comm: ncclComm_t, mut status: ncclResult_t) -> ncclResult_t {
    while status == ncclInProgress {
        // SAFETY: NCCL answers `ncclInProgress` only for a communicator that exists.
        let asked = unsafe { ncclCommGetAsyncError(comm, &mut status) };
        if asked != ncclSuccess {
            return asked;
        }
    }
    status
}

fn nccl_type(data_type: DataType) -> ncclDataType_t {
    use DataType::*;
    match data_type {
        I8 => ncclInt8,
        U8 => ncclUint8,
        I32 => ncclInt32,
        U32 => ncclUint32,
        I64 => ncclInt64,
        U64 => ncclUint64,
        F16 => ncclFloat16,
        F32 => ncclFloat32,
        F64 => ncclFloat64,
        Bf16 => ncclBfloat16,
        F8E4M3 => ncclFloat8e4m3,
        _ => ncclFloat8e5m2,
    }
}

struct Rank {
    cuda: Cuda,
    comm: ncclComm_t,
    rank: usize,
    ranks: usize,
    memory: u64,
    newer: NewerCalls,
}

/// What came of a group: NCCL's answer, and each call's memory.
struct Outcome {
    status: ncclResult_t,
    memory: Vec<(Layout, Vec<u8>)>,
}

impl Rank {
    /// # Safety
    /// Both buffers must be device memory of the sizes that the call needs.
    unsafe fn issue(&self, call: &Call, send: *const c_void, receive: *mut c_void) -> ncclResult_t {
        let (comm, stream, count, root) = (self.comm, null_mut(), call.count, call.root as i32);
        let kind = nccl_type(call.data_type);
        let mut op = match call.op {
            Op::Prod => ncclProd,
            Op::Max => ncclMax,
            Op::Min => ncclMin,
            Op::Avg => ncclAvg,
            _ => ncclSum,
        };
        unsafe {
            if call.op == Op::PreMulSum {
                let mut scalar = data::premul_scalar(call.data_type, self.rank);
                let status = ncclRedOpCreatePreMulSum(
                    &mut op,
                    (&raw mut scalar).cast(),
                    kind,
                    ncclScalarHostImmediate,
                    comm,
                );
                if status != ncclSuccess {
                    return status;
                }
            }
            let status = match call.collective {
                Collective::AllReduce => ncclAllReduce(send, receive, count, kind, op, comm, stream),
                Collective::Reduce => ncclReduce(send, receive, count, kind, op, root, comm, stream),
                Collective::ReduceScatter => ncclReduceScatter(send, receive, count, kind, op, comm, stream),
                Collective::AllGather => ncclAllGather(send, receive, count, kind, comm, stream),
                Collective::Broadcast => ncclBroadcast(send, receive, count, kind, root, comm, stream),
                Collective::AllToAll => self
                    .newer
                    .all_to_all
                    .map_or(ncclInternalError, |issue| issue(send, receive, count, kind, comm, stream)),
                Collective::Gather | Collective::Scatter => {
                    let rooted = self.newer.rooted(call.collective);
                    rooted.map_or(ncclInternalError, |issue| {
                        issue(send, receive, count, kind, root, comm, stream)
                    })
                }
                _ => {
                    let peer = |step: usize| ((self.rank + step) % self.ranks) as i32;
                    let statuses = [
                        ncclGroupStart(),
                        ncclSend(send, count, kind, peer(1), comm, stream),
                        ncclRecv(receive, count, kind, peer(self.ranks - 1), comm, stream),
                        ncclGroupEnd(),
                    ];
                    statuses.into_iter().max().unwrap_or(ncclSuccess)
                }
            };
            if call.op == Op::PreMulSum {
                ncclRedOpDestroy(op, comm);
            }
            status
        }
    }

    fn run(&self, calls: &[Call]) -> Result<Outcome> {
        report("begin", calls.iter().map(Call::to_string).collect::<Vec<_>>().join(" + "));
        let mut placed = Vec::new();
        let mut address = self.memory;
        for call in calls {
            let layout = Layout::new(call, self.rank, self.ranks);
            self.cuda.upload(address, &layout.before)?;
            let next = address + layout.before.len() as u64;
            placed.push((std::mem::replace(&mut address, next), layout));
        }
        let issue_all = || {
            let statuses = calls.iter().zip(&placed).map(|(call, (address, layout))| {
                let at = |offset: usize| (address + offset as u64) as *mut c_void;
                // SAFETY: the upload above succeeded, so the whole layout is device memory.
                unsafe { self.issue(call, at(layout.send), at(layout.receive)) }
            });
            statuses.max().unwrap_or(ncclSuccess)
        };
        let status = if calls.len() == 1 {
            issue_all()
        } else {
            // SAFETY: the group is opened and closed on this thread. Its end reports any call's error.
            unsafe {
                ncclGroupStart();
                issue_all();
                ncclGroupEnd()
            }
        };
        let status = when_done(self.comm, status);
        let read_back = |(address, layout): (u64, Layout)| {
            let actual = self.cuda.download(address, layout.before.len())?;
            Ok((layout, actual))
        };
        Ok(Outcome { status, memory: placed.into_iter().map(read_back).collect::<Result<_>>()? })
    }

    fn expect_right(&self, calls: &[Call], may_fail: bool) -> Result<()> {
        let outcome = self.run(calls)?;
        if may_fail && outcome.status == ncclInvalidUsage {
            report("unavailable", "");
            return Ok(());
        }
        succeeded(outcome.status)?;
        calls
            .iter()
            .zip(&outcome.memory)
            .try_for_each(|(call, (layout, actual))| layout.check(call, actual))?;
        report("right", "");
        Ok(())
    }

    /// The last of `calls` is not in the library, so none of them may run.
    fn expect_refusal(&self, calls: &[Call]) -> Result<()> {
        let outcome = self.run(calls)?;
        let term = calls[calls.len() - 1].term();
        if outcome.status != ncclInvalidUsage {
            return Err(format!(
                "NCCL returned {} for a call that it should not hold, not ncclInvalidUsage",
                outcome.status
            ));
        } else if !last_error().contains(&format!("Add {term} to")) {
            return Err(format!("the error does not name {term}: {}", last_error()));
        } else if outcome.memory.iter().any(|(layout, actual)| layout.before != *actual) {
            return Err("a refused group changed memory".into());
        }
        report("refused", "");
        Ok(())
    }
}

/// Rank 0 makes the id, and the supervisor hands it to the others.
fn unique_id(rank: usize) -> Result<ncclUniqueId> {
    let mut id = ncclUniqueId::default();
    if rank == 0 {
        // SAFETY: the pointer is valid.
        succeeded(unsafe { ncclGetUniqueId(&mut id) })?;
        report("id", id.internal.map(|byte| byte.to_string()).join(" "));
    } else {
        let line = std::io::stdin().lines().next().and_then(|line| line.ok()).ok_or("rank 0 gave no id")?;
        id.internal
            .iter_mut()
            .zip(line.split(' '))
            .for_each(|(byte, word)| *byte = word.parse().unwrap_or(0));
    }
    Ok(id)
}

fn check_all(args: &Args, rank: usize, setting: &Setting) -> Result<()> {
    report("library", loaded_library().path.display());
    report("version", loaded_library().version_code);
    if setting.forces_ll128() {
        ordered_recv::enable();
    }
    let ranks = usize::from(args.ranks);
    let cuda = Cuda::load()?;
    let reduces_fp8 = cuda.use_device(rank % cuda.device_count()?)? && !args.older_code;
    let memory = cuda.allocate((2 * ranks + 1) * cases::LARGEST)?;
    let mut comm = null_mut();
    // SAFETY: the pointer is valid, and a device is current.
    let status = unsafe { ncclCommInitRank(&mut comm, ranks as i32, unique_id(rank)?, rank as i32) };
    succeeded(when_done(comm, if status == ncclSuccess { ncclInProgress } else { status }))?;
    let this = Rank { cuda, comm, rank, ranks, memory, newer: NewerCalls::find() };

    let kernels = args.kernels.clone().unwrap_or_default();
    let mut groups = cases::groups(setting, ranks, args.seed, args.quick || setting.is_non_blocking());
    let is_fp8 = |call: &Call| matches!(call.data_type, DataType::F8E4M3 | DataType::F8E5M2);
    let has_fp8 = loaded_library().version_code >= FIRST_WITH_FP8;
    groups.retain(|calls| !is_fp8(&calls[0]) || has_fp8 && (reduces_fp8 || !calls[0].collective.reduces()));
    groups.retain(|calls| this.newer.has(calls[0].collective));
    for collective in Collective::ALL.iter().filter(|collective| !this.newer.has(**collective)) {
        report("skipped", format!("{collective}, which this release lacks"));
    }
    let (held, missing): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|calls| kernels.serves(calls[0].collective, calls[0].op, calls[0].data_type));
    let mut small: Vec<Call> = held.iter().map(|calls| Call { count: 5, ..calls[0] }).collect();
    small.dedup_by_key(|call| call.collective);

    // Refusals come first, to show that the communicator still works after them.
    // NCCL refuses before it looks at algorithms, so those need no turn.
    if setting.variables.is_empty() || setting.is_non_blocking() {
        for calls in &missing {
            this.expect_refusal(calls)?;
            if calls[0].count == 1 || args.quick || setting.is_non_blocking() {
                this.expect_refusal(&[&small[..], &[Call { count: 1, ..calls[0] }]].concat())?;
            }
        }
        this.expect_right(&small, false)?;
    }
    let may_fail = setting.may_fail || args.older_code && setting.forces_ll128();
    held.iter().try_for_each(|calls| this.expect_right(calls, may_fail))?;

    report("begin", "ncclCommDestroy");
    // SAFETY: the communicator is idle and is not used again.
    let status = unsafe { ncclCommDestroy(comm) };
    succeeded(if status == ncclInProgress { ncclSuccess } else { status })
}

pub fn main(args: &Args, rank: usize, setting: &Setting) -> ExitCode {
    let result = check_all(args, rank, setting);
    match &result {
        Ok(()) => report("done", ""),
        Err(why) => report("failed", why.replace('\n', " ")),
    }
    ExitCode::from(u8::from(result.is_err()))
}
