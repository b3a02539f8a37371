//! A connection between rank 0 and another rank, with a line of JSON for each message.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::TcpStream,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::Result;

/// Each end sends an empty line this often, so that a machine that freezes or goes away is noticed.
const BEAT: Duration = Duration::from_millis(500);
/// A stranger on the port gets no more memory than this.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Outgoing(Arc<Mutex<TcpStream>>);

pub struct Incoming(BufReader<TcpStream>, Duration);

/// The other end counts as lost after a `silence`.
pub fn open(stream: TcpStream, silence: Duration) -> io::Result<(Outgoing, Incoming)> {
    let silence = silence.max(3 * BEAT);
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(silence))?;
    stream.set_write_timeout(Some(silence))?;
    let outgoing = Outgoing(Arc::new(Mutex::new(stream.try_clone()?)));
    let beating = Arc::downgrade(&outgoing.0);
    thread::spawn(move || {
        while beating.upgrade().is_some_and(|stream| Outgoing(stream).write("\n").is_ok()) {
            thread::sleep(BEAT);
        }
    });
    Ok((outgoing, Incoming(BufReader::new(stream), silence)))
}

impl Outgoing {
    fn write(&self, text: &str) -> io::Result<()> {
        self.0.lock().expect("no writer panics").write_all(text.as_bytes())
    }

    /// If the other end is gone, the reader says so.
    pub fn send(&self, message: &impl Serialize) {
        _ = self.write(&format!("{}\n", serde_json::to_string(message).expect("it is plain data")));
    }
}

impl Incoming {
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::from("\n");
        while line == "\n" {
            line.clear();
            match (&mut self.0).take(LONGEST_LINE).read_line(&mut line) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    return Err(format!("it was silent for {:.0?}", self.1));
                }
                Ok(0) | Err(_) => return Err("its process ended, or the connection broke".into()),
                Ok(_) => {}
            }
        }
        serde_json::from_str(&line)
            .map_err(|_| "it does not speak as this version of the program does".into())
    }
}
