//! The process that loads a library and makes its calls.

mod cases;
mod check;
mod copier;
mod cuda;
mod data;
mod layout;
mod nccl;
mod ranks;
mod stranger;
mod timing;

use std::{env, io, process::ExitCode, sync::mpsc, thread};

pub use cuda::Cuda;
use ranks::{Machine, Ranks};

use crate::task::{self, Message, Obstacle, Post, Task, Way, Work};

/// Why a worker did not finish.
enum Stop {
    Skipped(Obstacle),
    Failed(String),
}

impl From<String> for Stop {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

fn skip(why: impl Into<String>) -> Stop {
    Stop::Skipped(Obstacle::Other(why.into()))
}

/// The pipe closes when the agent dies, and a worker that hangs in NCCL must not outlive it.
fn decisions_of_rank_0() -> mpsc::Receiver<Vec<u8>> {
    let (sender, decisions) = mpsc::channel();
    thread::spawn(move || {
        let lines = io::stdin().lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).for_each(|bytes| _ = sender.send(bytes));
        unsafe extern "C" {
            safe fn _exit(status: i32) -> !;
        }
        // CUDA's exit handlers would wait for a kernel that never ends.
        _exit(1)
    });
    decisions
}

fn work(task: &Task, post: &Post) -> Result<(), Stop> {
    let machine = Machine::open(task, post, decisions_of_rank_0())?;
    if let Work::Timing { calls, loads_other_first } = &task.work {
        let mut paths = [&post.library, post.against.as_ref().ok_or("it was given no --against".to_owned())?];
        paths.rotate_left(usize::from(*loads_other_first));
        let mut sides = [Ranks::connect(&machine, paths[0])?, Ranks::connect(&machine, paths[1])?];
        let memory = timing::prepare(&sides, calls)?;
        sides.rotate_left(usize::from(*loads_other_first));
        timing::run(&sides, calls, &memory)?;
        return Ok(sides.into_iter().try_for_each(Ranks::destroy)?);
    }
    let ranks = Ranks::connect(&machine, &post.library)?;
    check::run(&ranks, task)?;
    Ok(ranks.destroy()?)
}

/// If this process was started as a worker, does its task and returns its exit status.
/// `order_sockets` is called before LL128 is forced over sockets.
pub fn work_if_asked(order_sockets: fn()) -> Option<ExitCode> {
    let (task, post): (Task, Post) = serde_json::from_str(&env::var(task::VARIABLE).ok()?).ok()?;
    if task.work.forces_ll128() && task.way == Way::Sockets {
        order_sockets();
    }
    let last = match work(&task, &post) {
        Ok(()) => Message::Done,
        Err(Stop::Skipped(obstacle)) => Message::Skipped(obstacle),
        Err(Stop::Failed(why)) => Message::Failed(why),
    };
    last.send();
    // Its end would make the other ranks fail too, and hide whose fault it was.
    if last != Message::Done {
        loop {
            thread::park();
        }
    }
    Some(ExitCode::SUCCESS)
}
