//! The ranks that take part: all on this machine, or those of a launcher's job.

mod agent;
mod launcher;
mod link;
mod meeting;
#[cfg(unix)]
mod pmi;
mod supervisor;

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use agent::{Agent, Event, Order};
pub use {launcher::Job, meeting::Member};

use crate::{NO_GPU, Options, Result, task::Post, worker::Cuda};

/// Takes an order to one agent.
type Messenger = Box<dyn FnMut(&Order)>;

/// An agent for each rank, and all that they tell.
pub struct Crew {
    agents: Vec<Messenger>,
    events: Receiver<(usize, Event)>,
    patience: Duration,
    /// A rank is gone, so nothing more can run.
    pub(crate) is_broken: bool,
    /// Empty unless they are a job's.
    pub(crate) members: Vec<Member>,
    /// How many different ones the ranks have.
    pub gpus: usize,
}

/// What a process of a job has to do next.
pub enum Role {
    /// It is rank 0, and runs the checks.
    Leads(Crew),
    /// The job is over, with this exit status and for this reason.
    Served(u8, String),
}

/// Such as `rank 1`, or `ranks 0, 2 and 3`.
pub(crate) fn name_ranks(ranks: impl IntoIterator<Item = usize>, members: &[Member]) -> String {
    let name = |rank: usize| {
        members.get(rank).map_or(rank.to_string(), |member| format!("{rank} ({})", member.host))
    };
    const MOST_NAMED: usize = 32;
    let mut ranks = ranks.into_iter();
    let mut names: Vec<_> = ranks.by_ref().take(MOST_NAMED).map(name).collect();
    names.extend(Some(ranks.count()).filter(|rest| *rest > 0).map(|rest| format!("{rest} more")));
    match &names[..] {
        [first @ .., last] if !first.is_empty() => format!("ranks {} and {last}", first.join(", ")),
        _ => format!("rank {}", names.concat()),
    }
}

fn post(options: &Options, local_rank: Option<usize>) -> Post {
    let against = options.against.as_ref().map(|other| other.path.clone());
    Post {
        library: options.library.path.clone(),
        against,
        local_rank,
        program_links_nccl: options.program_links_nccl,
    }
}

fn member(job: &Job, post: &Post) -> Result<Member> {
    let hash = |path: &Path| -> Result<_> {
        let bytes = fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(nccl_build::internal::sha256(&bytes))
    };
    Ok(Member {
        rank: job.rank,
        host: gethostname::gethostname().to_string_lossy().into_owned(),
        sha256: hash(&post.library)?,
        against_sha256: post.against.as_deref().map(hash).transpose()?,
        gpu: Cuda::load().and_then(|cuda| cuda.uuid(job.local_rank % cuda.device_count()?)).ok(),
    })
}

impl Crew {
    fn of_own_agents(count: usize, post: &Post, options: &Options) -> (Self, mpsc::Sender<(usize, Event)>) {
        let (sender, events) = mpsc::channel();
        let agent = |rank| -> Messenger {
            let sender = sender.clone();
            let mut agent = Agent::new(post.clone(), move |event| _ = sender.send((rank, event)));
            Box::new(move |order| agent.obey(order))
        };
        let (agents, patience) = ((0..count).map(agent).collect(), Duration::from_secs(options.timeout));
        (Self { agents, events, patience, is_broken: false, members: Vec::new(), gpus: 0 }, sender)
    }

    /// One rank for each GPU and at least two, unless `ranks` is given. An error says why there is no GPU.
    pub fn on_this_machine(options: &Options, ranks: Option<usize>) -> Result<Self> {
        let gpus = Cuda::load()?.device_count()?;
        Ok(Self {
            gpus,
            ..Self::of_own_agents(ranks.unwrap_or(gpus.max(2)), &post(options, None), options).0
        })
    }

    /// Any rank but 0 returns only when the job is over.
    pub fn join(job: &Job, options: &Options) -> Result<Role> {
        let (post, patience) = (post(options, Some(job.local_rank)), Duration::from_secs(options.timeout));
        let own = member(job, &post)?;
        if job.rank > 0 {
            let (outgoing, mut incoming) = meeting::attend(job, own, patience)?;
            let mut agent = Agent::new(post, move |event| outgoing.send(&event));
            loop {
                match incoming.receive().map_err(|why| format!("rank 0 ({}) was lost: {why}", job.host))? {
                    Order::Dismiss(status, why) => return Ok(Role::Served(status, why)),
                    order => agent.obey(&order),
                }
            }
        }

        let (arrivals, clash) = meeting::gather(job, patience)?;
        let absent: Vec<_> = (1..job.ranks).filter(|rank| !arrivals.contains_key(rank)).collect();
        let (mut crew, sender) = Self::of_own_agents(1, &post, options);
        crew.members.push(own);
        for (rank, (member, outgoing, mut incoming)) in arrivals {
            let sender = sender.clone();
            thread::spawn(move || {
                let lost = loop {
                    match incoming.receive() {
                        Ok(event) => _ = sender.send((rank, event)),
                        Err(why) => break why,
                    }
                };
                sender.send((rank, Event::Lost(lost)))
            });
            crew.agents.push(Box::new(move |order| outgoing.send(order)));
            crew.members.push(member);
        }
        crew.gpus = crew.members.iter().flat_map(|member| &member.gpu).collect::<BTreeSet<_>>().len();
        let without_gpu: Vec<_> =
            crew.members.iter().filter(|member| member.gpu.is_none()).map(|member| member.rank).collect();
        let (status, why) = if let Some(clash) = clash {
            (1, clash)
        } else if !absent.is_empty() {
            (
                1,
                format!(
                    "{} did not come to {}:{} within {patience:?}",
                    name_ranks(absent, &[]),
                    job.host,
                    job.port
                ),
            )
        } else if crew.gpus == 0 {
            (NO_GPU, "no GPU on any rank".into())
        } else if !without_gpu.is_empty() {
            (1, format!("there is no GPU for {}", name_ranks(without_gpu, &crew.members)))
        } else {
            return Ok(Role::Leads(crew));
        };
        crew.dismiss(status, &why);
        Ok(Role::Served(status, why))
    }

    /// How many there are.
    pub fn ranks(&self) -> usize {
        self.agents.len()
    }

    /// Call this last: a launcher ends rank 0 as soon as another rank has failed.
    pub fn dismiss(mut self, status: u8, why: &str) {
        self.agents.iter_mut().for_each(|agent| agent(&Order::Dismiss(status, why.into())));
    }
}
