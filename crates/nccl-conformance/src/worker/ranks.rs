//! The ranks that one process drives: one, or all of them from one thread.

use std::{env, path::Path, ptr::null_mut, sync::mpsc::Receiver};

use super::{
    Stop,
    cuda::{Capture, Cuda, Handle, Lane},
    nccl::{IN_PROGRESS, INVALID_USAGE, Nccl, Place, SUCCESS, Status, UniqueId},
    skip,
};
use crate::{
    Result, settings,
    task::{Message, Obstacle, Post, Task},
};

/// What all libraries in this process share.
pub struct Machine<'a> {
    pub task: &'a Task,
    cuda: Cuda,
    lanes: Vec<Lane>,
    decisions: Receiver<Vec<u8>>,
}

impl<'a> Machine<'a> {
    pub fn open(task: &'a Task, post: &Post, decisions: Receiver<Vec<u8>>) -> Result<Self, Stop> {
        let cuda = Cuda::load()?;
        let lanes = task.own.iter().map(|rank| {
            let gpu = post.local_rank.unwrap_or(*rank) % cuda.device_count()?;
            cuda.open_lane(gpu).map_err(|why| match cuda.is_exclusive(gpu) {
                Ok(true) => Stop::Skipped(Obstacle::ExclusiveGpu),
                _ => Stop::Failed(why),
            })
        });
        Ok(Self { lanes: lanes.collect::<Result<_, _>>()?, task, cuda, decisions })
    }

    /// Every process gets what `decide` gives in that of rank 0.
    pub fn agree<const N: usize>(&self, decide: impl FnOnce() -> Result<[u8; N]>) -> Result<[u8; N]> {
        if self.task.own[0] == 0 {
            return decide().inspect(|bytes| Message::Decided(bytes.into()).send());
        }
        self.decisions
            .recv()
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or("rank 0 printed nothing".into())
    }

    /// NCCL copies ~/.nccl.conf and /etc/nccl.conf into the environment when it first wants a setting, as for an
    /// allocation. Only after that can a variable be kept unset.
    fn set_aside_users_choices(&self, nccl: &Nccl) {
        // SAFETY: it only writes the address.
        nccl.allocate.map(|allocate| unsafe { allocate(&mut 0, 1) });
        for (name, value) in settings::of(self.task) {
            if value.is_none() && env::var_os(name).is_some() {
                Message::SetAside(name.into()).send();
                // SAFETY: no call into NCCL or CUDA is under way, and their idle threads read no variable.
                unsafe { env::remove_var(name) };
            }
        }
    }
}

/// One library's communicators.
pub struct Ranks<'a> {
    pub machine: &'a Machine<'a>,
    pub nccl: Nccl,
    pub cuda: &'a Cuda,
    pub each: Vec<(Lane, Place)>,
}

impl<'a> Ranks<'a> {
    pub fn connect(machine: &'a Machine<'a>, library: &Path) -> Result<Self, Stop> {
        let (nccl, Machine { task, cuda, lanes, .. }) = (Nccl::load(library)?, machine);
        Message::Version(nccl.version()).send();
        Message::begin("ncclCommInitRank");
        machine.set_aside_users_choices(&nccl);
        let place = |(lane, &rank): (&Lane, _)| {
            (*lane, Place { comm: null_mut(), stream: lane.stream, rank, ranks: task.ranks })
        };
        let mut each: Vec<_> = lanes.iter().zip(&task.own).map(place).collect();
        let id = UniqueId(machine.agree(|| {
            let mut id = UniqueId([0; 128]);
            // SAFETY: it only writes the id.
            nccl.succeeded(unsafe { (nccl.get_unique_id)(&mut id) }).map(|()| id.0)
        })?);
        let is_alone = each.len() == 1;
        let mut init = || {
            let statuses = each.iter_mut().map(|(lane, place)| {
                _ = cuda.enter(*lane);
                // SAFETY: the communicator's place lasts past the group, and a device is current.
                unsafe { (nccl.init_rank)(&mut place.comm, task.ranks as i32, id, place.rank as i32) }
            });
            statuses.max().unwrap_or(SUCCESS)
        };
        let status = if is_alone { init() } else { nccl.in_group(|| _ = init()) };
        let ranks = Self { machine, nccl, cuda, each };
        match ranks.when_done(if status == SUCCESS { IN_PROGRESS } else { status }) {
            INVALID_USAGE if task.puts_a_hosts_ranks_on_one_gpu() => {
                Err(Stop::Skipped(Obstacle::RanksCannotShare))
            }
            INVALID_USAGE if task.work.may_be_unavailable() => Err(skip(ranks.nccl.last_error())),
            status => Ok(ranks.nccl.succeeded(status).map(|()| ranks)?),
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

    /// The same, and fit to be a window. Nothing if this release has no windows.
    pub fn allocate_for_windows(&self, bytes: usize) -> Result<Option<Vec<u64>>> {
        let of_rank = |allocate: unsafe extern "C" fn(&mut u64, usize) -> Status, lane| {
            let mut address = 0;
            self.cuda.enter(lane)?;
            // SAFETY: it only writes the address.
            self.nccl.succeeded(unsafe { allocate(&mut address, bytes) })?;
            self.cuda.clear(address, bytes).map(|()| address)
        };
        let allocate = self.nccl.register.and(self.nccl.allocate);
        allocate
            .map(|allocate| self.each.iter().map(|(lane, _)| of_rank(allocate, *lane)).collect())
            .transpose()
    }

    pub fn register_windows(&self, memory: &[u64], bytes: usize, in_capture: bool) -> Result<()> {
        Message::begin("ncclCommWindowRegister");
        let mut windows = vec![null_mut(); self.each.len()];
        let windows: *mut Handle = windows.as_mut_ptr();
        // SAFETY: there is a window for each rank, and they last past the group.
        let register = |index, place: Place| unsafe {
            self.nccl.register_window(place.comm, memory[index], bytes, windows.add(index))
        };
        let captured = || self.each.iter().map(|(lane, _)| *lane).filter(|_| in_capture);
        captured().try_for_each(|lane| self.cuda.begin_capture(lane, Capture::Global))?;
        self.nccl.succeeded(self.together(1, register))?;
        captured().try_for_each(|lane| self.cuda.drop_capture(lane))
    }

    /// Captures what `issue` puts on the streams, and returns each rank's graph.
    pub fn capture(&self, issue: impl FnOnce() -> Status) -> Result<(Status, Vec<Handle>)> {
        self.each.iter().try_for_each(|(lane, _)| self.cuda.begin_capture(*lane, Capture::Relaxed))?;
        let status = issue();
        Ok((status, self.each.iter().map(|(lane, _)| self.cuda.end_capture(*lane)).collect::<Result<_>>()?))
    }

    pub fn launch(&self, graphs: &[Handle]) -> Result<()> {
        self.each.iter().zip(graphs).try_for_each(|((lane, _), graph)| self.cuda.launch(*lane, *graph))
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
