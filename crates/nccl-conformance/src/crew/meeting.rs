//! The ranks of a job come to rank 0, and say what they have.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    agent::Order,
    launcher::Job,
    link::{self, Incoming, Outgoing},
};
use crate::Result;

/// One rank of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// From 0.
    pub rank: usize,
    /// Its machine's name.
    pub host: String,
    /// Of its library.
    pub sha256: String,
    /// Of the library that it is timed against.
    pub against_sha256: Option<String>,
    /// Its GPU's UUID.
    pub gpu: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    key: String,
    ranks: usize,
    member: Member,
}

pub type Arrivals = BTreeMap<usize, (Member, Outgoing, Incoming)>;

fn addresses(job: &Job) -> Result<Vec<SocketAddr>> {
    let found = (&*job.host, job.port).to_socket_addrs();
    let mut all: Vec<_> =
        found.map_err(|error| format!("cannot find {}, the host of rank 0: {error}", job.host))?.collect();
    all.sort_by_key(SocketAddr::is_ipv6);
    Ok(all)
}

fn listen(job: &Job) -> Result<TcpListener> {
    let mut address = addresses(job)?[0];
    // On its own machine, a name can stand for an address that no other reaches.
    if job.host.parse::<IpAddr>().is_err() && job.host != "localhost" {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        });
    }
    TcpListener::bind(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => format!("{address} is taken, by another program or by a second rank 0"),
        _ => format!("rank 0 cannot listen at {address}: {error}"),
    })
}

/// Why a process of this job cannot take part. `present` are the ranks that have come.
fn clash(hello: &Hello, ranks: usize, present: &mut BTreeSet<usize>) -> Option<String> {
    let Member { rank, host, .. } = &hello.member;
    if hello.ranks != ranks {
        Some(format!(
            "rank {rank} ({host}) was told that there are {} ranks, and rank 0 that there are {ranks}",
            hello.ranks
        ))
    } else {
        (*rank >= ranks || !present.insert(*rank))
            .then(|| format!("two processes were told that they are rank {rank}"))
    }
}

/// The ranks that came to rank 0 in time, and what was wrong with the launch.
pub fn gather(job: &Job, patience: Duration) -> Result<(Arrivals, Option<String>)> {
    let (listener, deadline, (sender, greetings)) =
        (listen(job)?, Instant::now() + patience, mpsc::channel());
    let (ranks, door) = (job.ranks, Arc::new((job.key.clone(), Mutex::new(BTreeSet::from([0])))));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (sender, door) = (sender.clone(), door.clone());
            // A stranger who says nothing holds up no rank.
            thread::spawn(move || {
                let (outgoing, mut incoming) = link::open(stream, patience / 2).ok()?;
                let (hello, (key, present)) = (incoming.receive::<Hello>().ok()?, &*door);
                if hello.key != *key {
                    outgoing.send(&Order::Dismiss(1, "the rank 0 of another job listens there".into()));
                    return None;
                }
                let clash = clash(&hello, ranks, &mut *present.lock().ok()?);
                clash.iter().for_each(|why| outgoing.send(&Order::Dismiss(1, why.clone())));
                sender.send(clash.map_or(Ok((hello.member, outgoing, incoming)), Err)).ok()
            });
        }
    });
    let (mut arrivals, mut clashes) = (Arrivals::new(), Vec::new());
    while arrivals.len() + clashes.len() + 1 < ranks
        && let Ok(greeting) = greetings.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        match greeting {
            Ok(arrival) => _ = arrivals.insert(arrival.0.rank, arrival),
            Err(why) => clashes.push(why),
        }
    }
    Ok((arrivals, clashes.into_iter().next()))
}

/// Takes any other rank to rank 0, which may start later.
pub fn attend(job: &Job, member: Member, patience: Duration) -> Result<(Outgoing, Incoming)> {
    let (all, deadline) = (addresses(job)?, Instant::now() + patience);
    let mut last = io::Error::from(io::ErrorKind::TimedOut);
    for address in all.iter().cycle().take_while(|_| Instant::now() < deadline) {
        match TcpStream::connect_timeout(address, patience / 4)
            .and_then(|stream| link::open(stream, patience / 2))
        {
            Ok((outgoing, incoming)) => {
                outgoing.send(&Hello { key: job.key.clone(), ranks: job.ranks, member });
                return Ok((outgoing, incoming));
            }
            Err(error) => last = error,
        }
        thread::sleep(Duration::from_millis(50));
    }
    Err(format!("rank 0 did not come to {}:{} within {patience:?}: {last}", job.host, job.port))
}
