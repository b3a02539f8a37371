//! How many compilers may run at once.

use std::sync::{Mutex, mpsc};

use jobserver::{Acquired, Client, HelperThread};

use crate::{context::Context, platform};

/// Above the measured peak of any one compile; see docs/performance.md.
const BYTES_PER_JOB: u64 = 1 << 30;
/// Above the peak of the preprocessor, which is all that runs here of a compile in a cluster.
const BYTES_PER_JOB_ELSEWHERE: u64 = 128 << 20;

pub(crate) fn within_memory(wanted: usize, context: &Context) -> usize {
    let available = platform::available_memory().unwrap_or(u64::MAX);
    let jobs = wanted.min((available / BYTES_PER_JOB).max(1) as usize);
    if jobs < wanted {
        let mib = available >> 20;
        context.note(format!("jobs: {jobs} and not {wanted}, as {mib} MiB of memory is available"));
    }
    jobs
}

/// How many jobs a cluster with so many cores can be given, of at most `limit`.
pub(crate) fn with_cluster(cores: u64, limit: Option<usize>) -> usize {
    let room = platform::available_memory().unwrap_or(u64::MAX) / BYTES_PER_JOB_ELSEWHERE;
    (cores.min(room) as usize).min(limit.unwrap_or(usize::MAX))
}

pub(super) fn cargos() -> Option<Client> {
    // SAFETY: Cargo keeps the pipe open for a build script. The call checks that it is one, and copies it.
    unsafe { Client::from_env_ext(true) }.client.ok()
}

/// `None` for the token that this process was started with.
type Token = Option<Acquired>;

/// A compiler waits for whichever comes first: our own token, or one more from the jobserver.
pub(super) struct Slots {
    jobserver: Option<HelperThread>,
    /// With whether the jobserver owes us a token.
    free: Mutex<(mpsc::Receiver<Token>, bool)>,
    give_back: mpsc::Sender<Token>,
}

/// The right to run one compiler.
pub(super) struct Slot<'a>(&'a Slots, Token);

impl Slots {
    pub fn new(jobserver: Option<Client>) -> Self {
        let (give_back, free) = mpsc::channel();
        let (_, sender) = (give_back.send(None), give_back.clone());
        let start = |client: Client| client.into_helper_thread(move |token| _ = sender.send(token.ok())).ok();
        Self { jobserver: jobserver.and_then(start), free: Mutex::new((free, false)), give_back }
    }

    pub fn take(&self) -> Option<Slot<'_>> {
        let (jobserver, (free, is_owed)) = (self.jobserver.as_ref()?, &mut *self.free.lock().ok()?);
        let token = free.try_recv().or_else(|_| {
            if !std::mem::replace(is_owed, true) {
                jobserver.request_token();
            }
            free.recv()
        });
        *is_owed &= matches!(token, Ok(None));
        Some(Slot(self, token.ok()?))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if self.1.is_none() {
            _ = self.0.give_back.send(None);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cluster_gives_the_jobs_within_the_users_limit_and_this_machines_memory() {
        assert_eq!([super::with_cluster(5, None), super::with_cluster(5, Some(3))], [5, 3]);
        assert!(super::with_cluster(u64::MAX, None) < 1 << 20);
    }

    #[test]
    fn the_jobservers_tokens_are_used_and_no_more_and_come_back() {
        let jobserver = jobserver::Client::new(1).unwrap();
        let slots = super::Slots::new(Some(jobserver.clone()));
        let (first, second) = (slots.take().unwrap(), slots.take().unwrap());
        assert!(first.1.is_none() && second.1.is_some());
        std::thread::scope(|scope| {
            let third = scope.spawn(|| slots.take().unwrap().1.is_none());
            drop(first);
            assert!(third.join().unwrap());
        });
        drop(second);
        drop(slots);
        assert_eq!(jobserver.available().unwrap(), 1);
    }
}
