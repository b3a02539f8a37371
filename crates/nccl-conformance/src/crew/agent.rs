//! An agent starts and stops one rank's workers on that rank's machine, and passes on what they say.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use serde::{Deserialize, Serialize};

use crate::{
    settings,
    task::{Message, Post, TAG, Task, VARIABLE},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Start(Task),
    /// For the worker.
    Pass(Vec<u8>),
    Stop,
    /// The exit status, and why it is not 0.
    Dismiss(u8, String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Said(Message),
    /// A line of NCCL's log.
    Logged(String),
    /// The last event of each worker, with its exit status.
    Ended(String),
    /// The agent itself is gone.
    Lost(String),
}

pub struct Agent {
    post: Post,
    tell: Arc<dyn Fn(Event) + Send + Sync>,
    worker: Option<Arc<Mutex<Child>>>,
}

impl Agent {
    pub fn new(post: Post, tell: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { post, tell: Arc::new(tell), worker: None }
    }

    fn start(&self, task: &Task) -> io::Result<Arc<Mutex<Child>>> {
        let mut command = Command::new(env::current_exe()?);
        command.env(VARIABLE, serde_json::to_string(&(task, &self.post))?);
        command.envs(settings::of(task).into_iter().filter_map(|(name, value)| Some((name, value?))));
        // Another libnccl in the process would get the calls that this one makes to itself.
        if self.post.program_links_nccl {
            command.env("LD_PRELOAD", &self.post.library);
        } else if env::var("LD_PRELOAD").is_ok_and(|list| list.contains("libnccl.")) {
            command.env_remove("LD_PRELOAD");
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (worker, tell) = (Arc::new(Mutex::new(child)), self.tell.clone());
        let shared = worker.clone();
        thread::spawn(move || {
            for line in stdout.split(b'\n').map_while(Result::ok).filter(|line| !line.is_empty()) {
                let line = String::from_utf8_lossy(&line);
                let printed = line.split_once(TAG).and_then(|(_, json)| serde_json::from_str(json).ok());
                tell(printed.map_or_else(|| Event::Logged(line.into_owned()), Event::Said));
            }
            let status = shared.lock().expect("no holder panics").wait();
            tell(Event::Ended(status.map_or_else(|error| error.to_string(), |status| status.to_string())));
        });
        Ok(worker)
    }

    pub fn obey(&mut self, order: &Order) {
        if let Order::Start(task) = order {
            let started = self.start(task);
            self.worker =
                started.map_err(|error| (self.tell)(Event::Ended(format!("cannot start: {error}")))).ok();
            return;
        }
        let Some(mut worker) = self.worker.as_ref().map(|worker| worker.lock().expect("no holder panics"))
        else {
            return;
        };
        // A worker that cannot be reached has ended, and its reader says so.
        match (order, &mut worker.stdin) {
            (Order::Pass(bytes), Some(stdin)) => _ = writeln!(stdin, "{}", serde_json::json!(bytes)),
            _ => _ = worker.kill(),
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.obey(&Order::Stop);
    }
}
