//! Has the crew do one task, gathers what its workers say, and notices one that hangs or dies.

use std::{
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use super::{
    Crew,
    agent::{Event, Order},
    name_ranks,
};
use crate::{
    evidence::Parts,
    task::{Message, Obstacle, Task},
};

/// A rank's error may come of another's death, which is then the better thing to tell.
const GRACE: Duration = Duration::from_millis(300);

pub struct Outcome {
    /// By rank 0.
    pub printed: Vec<Message>,
    /// Of all ranks.
    pub log: String,
    pub failure: Option<String>,
    pub obstacle: Option<Obstacle>,
}

#[derive(Default)]
struct Worker {
    ranks: Vec<usize>,
    printed: Vec<Message>,
    /// Each thing that it has begun, with the lines that it logged during it.
    steps: Vec<(String, String)>,
    exit_status: Option<String>,
    lost: Option<String>,
}

impl Worker {
    fn is_done(&self) -> bool {
        self.printed.last() == Some(&Message::Done)
    }

    fn is_gone(&self) -> bool {
        self.exit_status.is_some() || self.lost.is_some()
    }

    fn has_died(&self) -> bool {
        self.lost.is_some() || self.exit_status.is_some() && !self.is_done()
    }

    fn has_given_up(&self) -> bool {
        matches!(self.printed.last(), Some(Message::Failed(_) | Message::Skipped(_)))
    }

    fn results(&self) -> [usize; 3] {
        [Message::Right, Message::Refused, Message::Unavailable]
            .map(|kind| self.printed.iter().filter(|message| **message == kind).count())
    }
}

impl Crew {
    /// Returns false if nothing happened in that time.
    fn listen(&mut self, workers: &mut [Worker], time: Duration) -> bool {
        let Ok((index, event)) = self.events.recv_timeout(time) else { return false };
        let worker = &mut workers[index];
        match event {
            Event::Said(Message::Begin(what)) => worker.steps.push((what, String::new())),
            Event::Said(Message::Decided(bytes)) => {
                self.agents[1..workers.len()].iter_mut().for_each(|agent| agent(&Order::Pass(bytes.clone())));
            }
            Event::Said(message) => worker.printed.push(message),
            Event::Logged(line) => {
                worker.steps.last_mut().expect("it has a first step").1.extend([&line, "\n"])
            }
            Event::Ended(status) => worker.exit_status = Some(status),
            Event::Lost(why) => (worker.lost, self.is_broken) = (Some(why), true),
        }
        true
    }

    /// Where each of the chosen workers is, with the kernels that NCCL chose there. Only rank 0 logs those.
    fn places(&self, workers: &[Worker], is_chosen: impl Fn(&Worker) -> bool) -> String {
        let mut by_step = BTreeMap::<_, Vec<usize>>::new();
        for worker in workers.iter().filter(|worker| is_chosen(worker)) {
            let step = worker.steps.len() - 1;
            by_step.entry((step, &worker.steps[step].0)).or_default().extend(&worker.ranks);
        }
        let place = |((step, what), ranks): ((usize, &String), Vec<usize>)| {
            let ran = Parts::in_log(workers[0].steps.get(step).map_or("", |(_, log)| log));
            let names: Vec<_> =
                ran.rows().into_iter().skip(1).flat_map(|(_, names)| names).cloned().collect();
            let kernels =
                if names.is_empty() { String::new() } else { format!(", by the kernel {}", names.join(" ")) };
            format!("{} in {what}{kernels}", name_ranks(ranks, &self.members))
        };
        by_step.into_iter().map(place).collect::<Vec<_>>().join("; ")
    }

    fn failure(&self, workers: &[Worker]) -> Option<String> {
        let complaint = |worker: &Worker| match worker.printed.last() {
            Some(Message::Failed(why)) => Some(why.clone()),
            _ => None,
        };
        if let Some(why) = workers.iter().find_map(|worker| worker.lost.as_ref()) {
            Some(format!("lost: {}: {why}", self.places(workers, |worker| worker.lost.is_some())))
        } else if let Some(status) =
            workers.iter().filter(|worker| worker.has_died()).find_map(|worker| worker.exit_status.as_ref())
        {
            Some(format!("crash ({status}): {}", self.places(workers, Worker::has_died)))
        } else if let Some(why) = workers.iter().find_map(complaint) {
            Some(format!("{}: {why}", self.places(workers, |worker| complaint(worker).is_some())))
        } else if workers.iter().any(Worker::has_given_up) {
            None
        } else if !workers.iter().all(Worker::is_gone) {
            let stuck = self.places(workers, |worker| !worker.is_gone());
            Some(format!("hang: no progress for {} s: {stuck}", self.patience.as_secs()))
        } else {
            let other = workers.iter().position(|other| other.results() != workers[0].results())?;
            Some(format!("{} disagree on which calls ran", name_ranks([0, other], &self.members)))
        }
    }

    pub(crate) fn run(&mut self, task: &Task) -> Outcome {
        let all: Vec<_> = (0..task.ranks).collect();
        let per_process = if task.is_one_process() { task.ranks } else { 1 };
        let mut workers = Vec::new();
        for (own, agent) in all.chunks(per_process).zip(&mut self.agents) {
            agent(&Order::Start(Task { own: own.into(), ..task.clone() }));
            workers.push(Worker {
                ranks: own.into(),
                steps: vec![("its start".into(), String::new())],
                ..Worker::default()
            });
        }

        let (mut deadline, mut steps) = (Instant::now() + self.patience, 0);
        while !workers.iter().all(Worker::is_gone)
            && !workers.iter().any(Worker::has_died)
            && self.listen(&mut workers, deadline.saturating_duration_since(Instant::now()))
            && Instant::now() < deadline
        {
            // A rank that logs the same retry for ever makes no progress.
            let so_far = workers.iter().map(|worker| worker.steps.len()).sum();
            if workers.iter().any(Worker::has_given_up) {
                deadline = deadline.min(Instant::now() + GRACE);
            } else if std::mem::replace(&mut steps, so_far) != so_far {
                deadline = Instant::now() + self.patience;
            }
        }
        let failure = self.failure(&workers);
        self.agents[..workers.len()].iter_mut().for_each(|agent| agent(&Order::Stop));
        // After a loss there is no time: the launcher is about to end this rank too.
        while !self.is_broken && !workers.iter().all(Worker::is_gone) {
            self.is_broken |= !self.listen(&mut workers, self.patience.max(Duration::from_secs(30)));
        }
        let failure = failure.or_else(|| {
            let lost = self.places(&workers, |worker| worker.lost.is_some() || !worker.is_gone());
            self.is_broken.then(|| format!("lost: {lost}"))
        });

        let log: String = workers.iter().flat_map(|worker| &worker.steps).map(|(_, log)| &**log).collect();
        if env::var_os("NCCL_DEBUG").is_some_and(|level| level.eq_ignore_ascii_case("info")) {
            eprint!("{log}");
        }
        let obstacle = workers.iter().find_map(|worker| match worker.printed.last()? {
            Message::Skipped(obstacle) => Some(obstacle.clone()),
            _ => None,
        });
        Outcome { printed: workers.swap_remove(0).printed, log, failure, obstacle }
    }
}
