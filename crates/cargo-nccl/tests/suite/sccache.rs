//! Builds through a real sccache.

use std::{
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::support::*;

/// It is killed when it is dropped.
pub struct Service(pub Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

pub fn serve(command: &mut Command, port: &str) -> Service {
    let mut service = Service(command.stdout(Stdio::null()).spawn().unwrap());
    wait_until("it listens", || {
        assert_eq!(service.0.try_wait().unwrap(), None);
        TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
    });
    service
}

/// A daemon of sccache on a port of its own.
pub struct Client {
    pub daemon: Service,
    program: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Client {
    pub fn start(program: &Path, variables: &[(&'static str, String)]) -> Self {
        let port = free_port();
        let variables = [variables, &[("SCCACHE_SERVER_PORT", port.clone())]].concat();
        let mut daemon = command(program);
        daemon.envs(variables.clone()).env("SCCACHE_START_SERVER", "1").env("SCCACHE_NO_DAEMON", "1");
        Self {
            daemon: serve(daemon.env("SCCACHE_IDLE_TIMEOUT", "0"), &port),
            program: program.into(),
            variables,
        }
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = cli(arguments);
        command.env("NCCL_SRC_LAUNCHER", &self.program).envs(self.variables.clone());
        command
    }

    pub fn build(&self, prefix: &Path, arguments: &[&str]) -> Command {
        let mut build = self.cli(&["build", "--cache=off", "--archive"]);
        build.arg(archive()).arg("--prefix").arg(prefix).args(arguments);
        build
    }

    pub fn ask(&self, question: &[&str]) -> serde_json::Value {
        command(&self.program).args(question).envs(self.variables.clone()).json()
    }
}

/// The compiles that ran elsewhere, were cached, and ran here, as a build said.
pub fn counts(stderr: &str) -> [u64; 3] {
    let line = stderr.lines().find(|line| line.contains("compiles ran elsewhere")).expect(stderr);
    Vec::from_iter(line.split(' ').filter_map(|word| word.parse().ok())).try_into().unwrap()
}

#[test]
#[ignore = "needs sccache and Redis: ci/matrix runs it"]
fn a_second_empty_folder_gets_its_compiles_from_sccache_and_redis() {
    let (folder, port) = (scratch(), free_port());
    let mut redis = command(test_tool("sccache/bin/redis-server"));
    let _redis = serve(redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &port]), &port);
    let launcher = folder.path().join("site-cache");
    write_script(&launcher, &format!("exec {} \"$@\"", test_tool("sccache/bin/sccache").display()));

    // Each build has a new daemon, so only Redis can carry anything over.
    let build = |prefix: &Path| {
        let client =
            Client::start(&launcher, &[("SCCACHE_REDIS_ENDPOINT", format!("redis://127.0.0.1:{port}"))]);
        let log = client.build(prefix, &SMOKE).log();
        assert_eq!(
            client.ask(&["--show-stats", "--stats-format=json"])["stats"]["requests_not_cacheable"],
            0
        );
        assert!(!log.contains("the pass cubins"), "{log}");
        counts(&log)
    };
    let (first, second) = (folder.path().join("first"), folder.path().join("second"));
    let [elsewhere, cached, here] = build(&first);
    assert!(elsewhere == 0 && here > 20, "{elsewhere} {here}");
    assert_eq!(build(&second), [0, cached + here, 0]);
    assert_eq!(hashes(&first), hashes(&second));
    assert!(!holds(&second, "/units/"));
    assert_eq!(crate::consumers::c_program_through_flags(&second), "NCCL 22907\n");
}
