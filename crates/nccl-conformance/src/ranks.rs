//! The ranks that one process drives: one, or all of them from one thread.

use std::ptr::null_mut;

use crate::{
    Result,
    cuda::{Capture, Cuda, Lane},
    nccl::{IN_PROGRESS, INVALID_USAGE, Nccl, Place, SUCCESS, Status, UniqueId},
    task::{Message, Task},
};

pub struct Ranks {
    pub nccl: Nccl,
    pub cuda: Cuda,
    pub each: Vec<(Lane, Place)>,
}

fn unique_id(nccl: &Nccl, task: &Task) -> Result<UniqueId> {
    let mut id = UniqueId([0; 128]);
    if task.own[0] == 0 {
        // SAFETY: it only writes the id.
        nccl.succeeded(unsafe { (nccl.get_unique_id)(&mut id) })?;
        Message::Id(id.0.into()).send();
    } else {
        std::io::Read::read_exact(&mut std::io::stdin(), &mut id.0).map_err(|_| "rank 0 gave no id")?;
    }
    Ok(id)
}

impl Ranks {
    /// The inner error says why this task cannot be done here.
    pub fn connect(task: &Task) -> Result<Result<Self>> {
        let (nccl, cuda) = (Nccl::load(&task.library)?, Cuda::load()?);
        Message::Version(nccl.version()).send();
        Message::begin("ncclCommInitRank");
        let (gpus, mut each) = (cuda.device_count()?, Vec::new());
        for &rank in &task.own {
            let lane = cuda.open_lane(rank % gpus)?;
            each.push((lane, Place { comm: null_mut(), stream: lane.stream, rank, ranks: task.ranks }));
        }
        let (id, is_alone) = (unique_id(&nccl, task)?, each.len() == 1);
        let mut init = || {
            let statuses = each.iter_mut().map(|(lane, place)| {
                _ = cuda.enter(*lane);
                // SAFETY: the communicator's place lasts past the group, and a device is current.
                unsafe { (nccl.init_rank)(&mut place.comm, task.ranks as i32, id, place.rank as i32) }
            });
            statuses.max().unwrap_or(SUCCESS)
        };
        let status = if is_alone { init() } else { nccl.in_group(|| _ = init()) };
        let ranks = Self { nccl, cuda, each };
        match ranks.when_done(if status == SUCCESS { IN_PROGRESS } else { status }) {
            INVALID_USAGE if !is_alone => {
                Ok(Err("this NCCL cannot put several ranks of one host on one GPU".into()))
            }
            INVALID_USAGE if task.work.may_be_unavailable() => Ok(Err(ranks.nccl.last_error())),
            status => ranks.nccl.succeeded(status).map(|()| Ok(ranks)),
        }
    }

    /// A non-blocking communicator answers before it is done.
    pub fn when_done(&self, mut status: Status) -> Status {
        while status == IN_PROGRESS {
            // SAFETY: NCCL answers so only for a communicator that exists.
            let asked = unsafe { (self.nccl.get_async_error)(self.each[0].1.comm, &mut status) };
            if asked != SUCCESS {
                return asked;
            }
        }
        status
    }

    /// Has `issue` make each rank's calls, in one group unless there is just one call.
    pub fn together(&self, calls_each: usize, issue: impl Fn(usize, Place) -> Status) -> Status {
        let all = || {
            self.each
                .iter()
                .enumerate()
                .map(|(index, (_, place))| issue(index, *place))
                .max()
                .unwrap_or(SUCCESS)
        };
        self.when_done(if calls_each * self.each.len() == 1 {
            all()
        } else {
            self.nccl.in_group(|| _ = all())
        })
    }

    pub fn wait(&self) -> Result<()> {
        self.each.iter().try_for_each(|(lane, _)| self.cuda.wait(*lane))
    }

    /// Zeroed memory for each rank.
    pub fn allocate(&self, bytes: usize) -> Result<Vec<u64>> {
        self.each
            .iter()
            .map(|(lane, _)| self.cuda.enter(*lane).and_then(|()| self.cuda.allocate(bytes)))
            .collect()
    }

    /// The same, registered as a symmetric window. Nothing if this release has none.
    pub fn allocate_windows(&self, in_capture: bool, bytes: usize) -> Result<Option<Vec<u64>>> {
        let Some(allocate) = self.nccl.allocate.filter(|_| self.nccl.register.is_some()) else {
            return Ok(None);
        };
        Message::begin("ncclCommWindowRegister");
        let (mut memory, mut windows) = (vec![0; self.each.len()], vec![null_mut(); self.each.len()]);
        for ((lane, _), address) in self.each.iter().zip(&mut memory) {
            self.cuda.enter(*lane)?;
            // SAFETY: it only writes the address.
            self.nccl.succeeded(unsafe { allocate(address, bytes) })?;
            self.cuda.clear(*address, bytes)?;
        }
        let windows: *mut crate::cuda::Handle = windows.as_mut_ptr();
        // SAFETY: there is a window for each rank, and they last past the group.
        let register = |index, place: Place| unsafe {
            self.nccl.register_window(place.comm, memory[index], bytes, windows.add(index))
        };
        let captured = || self.each.iter().map(|(lane, _)| *lane).filter(|_| in_capture);
        captured().try_for_each(|lane| self.cuda.begin_capture(lane, Capture::Global))?;
        self.nccl.succeeded(self.together(1, register))?;
        captured().try_for_each(|lane| self.cuda.drop_capture(lane))?;
        Ok(Some(memory.clone()))
    }

    pub fn destroy(self) -> Result<()> {
        Message::begin("ncclCommDestroy");
        self.each.iter().try_for_each(|(_, place)| {
            // SAFETY: the communicator is idle and is not used again.
            let status = unsafe { (self.nccl.destroy)(place.comm) };
            self.nccl.succeeded(if status == IN_PROGRESS { SUCCESS } else { status })
        })
    }
}
