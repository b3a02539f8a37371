//! Downloads from a loopback server that misbehaves.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use crate::support::*;

#[derive(Clone)]
pub enum Reply {
    Body(Vec<u8>),
    Status(u16),
    Redirect,
    Cut,
    Stall,
}

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Gives these replies, one to each connection, and then closes.
    pub fn new(replies: Vec<Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        thread::spawn(move || {
            let mut stalled = Vec::new();
            for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                let head =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                requests.lock().unwrap().push(head.collect::<Vec<_>>().join("\n"));
                let (status, length, body) = match &reply {
                    Reply::Body(body) => (200, body.len(), &body[..]),
                    Reply::Status(status) => (*status, 0, &[][..]),
                    Reply::Redirect => (302, 0, &[][..]),
                    Reply::Cut | Reply::Stall => (200, 1000, &b"start"[..]),
                };
                let head = format!(
                    "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nLocation: /moved\r\nConnection: close\r\n\r\n"
                );
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
                stalled.extend(matches!(reply, Reply::Stall).then_some(stream));
            }
            // Until the client gives up.
            stalled.iter().for_each(|stream| drop(stream.peek(&mut [0])));
        });
        server
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn good() -> Reply {
    Reply::Body(fs::read(archive()).unwrap())
}

/// A user with an empty cache.
struct User(tempfile::TempDir);

impl User {
    fn vendor(&self, server: &Server) -> Command {
        let url = format!("http://me:hunter2@{}/nccl.tar.gz?token=swordfish", server.address);
        let mut command = cli(&["vendor", "--sha256", SHA256, "--archive", &url]);
        command.current_dir(self.0.path()).env("NCCL_SRC_CACHE", self.0.path().join("cache"));
        command.env("NCCL_SRC_DOWNLOAD_TIMEOUT", "1").env("NO_PROXY", "127.0.0.1");
        command
    }

    /// The hashes of all files in the vendor folder and the cache.
    fn stored(&self) -> Vec<String> {
        hashes(self.0.path()).into_values().collect()
    }
}

#[test]
fn faults_that_pass_are_retried() {
    for fault in [Reply::Status(500), Reply::Cut, Reply::Stall, Reply::Redirect] {
        let (user, server) = (User(scratch()), Server::new(vec![fault, good()]));
        let log = user.vendor(&server).log();
        assert_eq!(user.stored(), [SHA256; 3]);
        assert!(!log.contains("hunter2") && !log.contains("swordfish"), "{log}");
        contains_all(&server.requests()[0].to_lowercase(), &["authorization: basic"]);
    }
}

#[test]
fn faults_that_last_are_named_and_leave_nothing_behind() {
    for (replies, expected) in [
        (vec![Reply::Status(404)], "404 Not Found"),
        (vec![Reply::Status(503); 3], "503"),
        (vec![Reply::Cut; 3], "the transfer stopped after 5 bytes"),
        (vec![Reply::Stall; 3], "timed out"),
        (vec![Reply::Body(b"\n<!DOCTYPE html><title>Log in</title>".into())], "an HTML page"),
        (vec![Reply::Body(b"other bytes".into())], "checksum mismatch"),
    ] {
        let count = replies.len();
        let (user, server) = (User(scratch()), Server::new([replies, vec![good()]].concat()));
        let printed = user.vendor(&server).fails_with(&[expected, &server.address]);
        assert!(!printed.contains("hunter2") && !printed.contains("swordfish"), "{printed}");
        assert_eq!((user.stored().len(), server.requests().len()), (0, count));
        user.vendor(&server).succeeds();
    }
}

#[test]
fn the_proxy_of_the_urls_scheme_is_used_unless_no_proxy_names_the_host() {
    for (variable, exempt, is_used) in [
        ("HTTP_PROXY", "", true),
        ("all_proxy", "example.com, 10.0.0.0/8", true),
        ("HTTPS_PROXY", "", false),
        ("http_proxy", "example.com, 127.0.0.0/8", false),
        ("HTTP_PROXY", "*", false),
    ] {
        let (origin, proxy, user) = (Server::new(vec![good()]), Server::new(vec![good()]), User(scratch()));
        let mut vendor = user.vendor(&origin);
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            vendor.env_remove(name).env_remove(name.to_uppercase());
        }
        vendor
            .env("NO_PROXY", exempt)
            .env(variable, format!("http://you:p%40ss@{}", proxy.address))
            .succeeds();
        assert_eq!(
            (origin.requests().len(), proxy.requests().len()),
            (!is_used as usize, is_used as usize),
            "{variable}"
        );
        assert!(proxy.requests().iter().all(|request| request.contains("Basic eW91OnBAc3M=")));
    }
}

#[test]
fn nothing_is_asked_for_offline_or_without_a_checksum_and_a_damaged_copy_is_replaced() {
    let (user, server) = (User(scratch()), Server::new(vec![good(), good()]));
    user.vendor(&server).arg("--offline").fails_with(&["offline", "vendor/nccl-2.29.7-1.tar.gz (missing)"]);
    user.vendor(&server).env("CARGO_NET_OFFLINE", "true").fails_with(&["offline"]);
    cli(&["vendor", "--archive", &format!("http://{}/x", server.address)]).fails_with(&["needs a checksum"]);
    assert_eq!(server.requests().len(), 0);

    user.vendor(&server).succeeds();
    user.vendor(&server).arg("--offline").succeeds();
    hashes(user.0.path()).keys().for_each(|name| write(&user.0.path().join(name), "damaged"));
    contains_all(&user.vendor(&server).log(), &["ignoring a damaged copy"]);
    assert_eq!((user.stored(), server.requests().len()), (vec![SHA256.to_owned(); 3], 2));
}
