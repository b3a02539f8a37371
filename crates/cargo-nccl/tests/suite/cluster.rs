//! Builds through a real scheduler and two build servers of sccache, on loopback, as examples/cluster sets them up.

use std::{fs, path::PathBuf, process::Stdio};

use tempfile::TempDir;

use crate::sccache::{Client, Service, counts, free_port, serve};
use crate::support::*;

struct Cluster {
    servers: Vec<Service>,
    scheduler: Option<Service>,
    folder: TempDir,
}

fn program(name: &str) -> PathBuf {
    test_tool("sccache-dist/bin").join(name)
}

/// The CPU seconds of a process itself, and of the children that it has waited for.
fn cpu_seconds(id: u32) -> [f64; 2] {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let ticks = Vec::from_iter(stat.rsplit(')').next().unwrap().split(' ').skip(12).take(4));
    [0, 2].map(|first| ticks[first..][..2].iter().map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum())
}

fn first_child(id: u32) -> u32 {
    command("pgrep").args(["--oldest", "--parent", &id.to_string()]).succeeds().trim().parse().unwrap()
}

impl Cluster {
    fn start() -> Self {
        let (folder, ports) = (scratch(), [free_port(), free_port(), free_port()]);
        let [scheduler, first, second] = ports.each_ref().map(|port| format!("127.0.0.1:{port}"));
        let path = |name: &str| folder.path().join(name);
        let mut configure = command(repository().join("examples/cluster/configure.sh"));
        configure.arg(path("conf")).args([&scheduler, &format!("http://{scheduler}"), &first, &second]);
        configure
            .env("PATH", format!("{}:/usr/bin:/bin", program("").display()))
            .env("DATA", path(""))
            .succeeds();
        // The tests keep out of your own folder of packed compilers.
        let own_folder = format!("[dist]\ncache_dir = {:?}\n", path("toolchains"));
        write(
            &path("conf/client.toml"),
            fs::read_to_string(path("conf/client.toml")).unwrap().replace("[dist]\n", &own_folder),
        );
        // It notes what each job is given, and fails while the file `broken` is there.
        let (jobs, broken) = (path("jobs").display().to_string(), path("broken").display().to_string());
        let sandbox = format!("echo \"$@\" >> {jobs}; [ ! -e {broken} ] || exit 1; exec bwrap \"$@\"");
        write_script(&path("sandbox"), &sandbox);

        let mut scheduler = command(program("sccache-dist"));
        scheduler.args(["scheduler", "--config"]).arg(path("conf/scheduler.toml"));
        let scheduler = Some(serve(scheduler.env("SCCACHE_NO_DAEMON", "1"), &ports[0]));
        let server = |number: usize| {
            let conf = path(&format!("conf/server-{number}.toml"));
            let text = fs::read_to_string(&conf).unwrap();
            write(&conf, text.replace("/usr/bin/bwrap", path("sandbox").to_str().unwrap()));
            // As on a machine of its own, all its programs die with it, and its first one inherits their CPU time.
            let mut server = command("unshare");
            server.args([
                "--map-root-user",
                "--pid",
                "--mount-proc",
                "--kill-child",
                "bash",
                "-c",
                "\"$@\" & wait",
                "-",
            ]);
            server.arg(program("sccache-dist")).args(["server", "--config"]).arg(conf);
            serve(server.env("SCCACHE_NO_DAEMON", "1"), &ports[number])
        };
        let cluster = Self { servers: vec![server(1), server(2)], scheduler, folder };
        let client = cluster.client("waiting", "conf/client.toml");
        wait_until("both servers have joined", || {
            client.ask(&["--dist-status"])["SchedulerStatus"][1]["num_servers"] == 2
        });
        cluster
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// With an empty cache. With no file at `conf`, it has no cluster.
    fn client(&self, name: &str, conf: &str) -> Client {
        let text = |name: &str| self.path(name).display().to_string();
        let variables = [
            ("SCCACHE_CONF", text(conf)),
            ("SCCACHE_DIR", text(&format!("{name}.cache"))),
            ("SCCACHE_CACHED_CONF", text("cached.toml")),
            ("AWS_SECRET_ACCESS_KEY", "the-clients-secret".into()),
        ];
        Client::start(&program("sccache"), &variables)
    }

    fn jobs(&self) -> String {
        fs::read_to_string(self.path("jobs")).unwrap_or_default()
    }

    /// Of the compilers, without that of sccache itself.
    fn cpu_seconds(&self) -> f64 {
        let inits = self.servers.iter().map(|server| first_child(server.0.id()));
        inits.flat_map(|init| [init, first_child(init)]).map(|id| cpu_seconds(id)[1]).sum()
    }

    fn build_alone(&self, arguments: &[&str]) -> PathBuf {
        let prefix = self.path("alone");
        assert_eq!(counts(&self.client("alone", "none.toml").build(&prefix, arguments).log())[0], 0);
        prefix
    }
}

#[test]
#[ignore = "needs sccache-dist and bubblewrap: ci/matrix runs it"]
fn the_servers_do_most_of_the_work_and_the_bytes_are_the_same() {
    let (cluster, llm) = (Cluster::start(), ["--arch=80,90", "--kernels=llm", "--static"]);
    let (client, prefix) = (cluster.client("client", "conf/client.toml"), cluster.path("together"));
    // The log lies in the cache.
    let mut build = client.cli(&["build", "--prefix"]);
    let printed =
        build.arg(&prefix).args(llm).env("NCCL_SRC_CACHE", cache_with_archive(cluster.path("cache"))).log();
    let cores = &client.ask(&["--dist-status"])["SchedulerStatus"][1]["num_cpus"];
    contains_all(&printed, &[&format!("2 server(s) with {cores} cores"), &format!("with {cores} jobs")]);
    assert!(!printed.contains("the pass cubins"), "{printed}");

    let log = log_of(&printed);
    let own_steps: f64 = log.split_once("all jobs: ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    let ([sccache, its_compilers], servers) = (cpu_seconds(client.daemon.0.id()), cluster.cpu_seconds());
    let share = servers / (servers + own_steps + its_compilers);
    println!("compiles elsewhere, cached and here: {:?}", counts(&printed));
    println!(
        "CPU s: servers {servers:.0}, a share of {share:.3}; client's own steps {own_steps:.0}, its preprocessing {its_compilers:.0}, its sccache {sccache:.0}"
    );
    assert!(share >= 0.75);
    assert_eq!(hashes(&prefix), hashes(&cluster.build_alone(&llm)));
    assert_eq!(architectures(&prefix.join("lib/libnccl.so")), ["sm_80.cubin", "sm_90.cubin"]);
    assert_eq!(crate::consumers::c_program_through_flags(&prefix), "NCCL 22907\n");
}

#[test]
#[ignore = "needs sccache-dist and bubblewrap: ci/matrix runs it"]
fn a_server_that_is_killed_or_broken_costs_only_time() {
    let mut cluster = Cluster::start();
    let (client, prefix) = (cluster.client("client", "conf/client.toml"), cluster.path("together"));
    let stderr = fs::File::create(cluster.path("stderr")).unwrap();
    let mut build =
        Service(client.build(&prefix, &SMOKE).stdout(Stdio::null()).stderr(stderr).spawn().unwrap());
    let is_compiling = |number: u32| cluster.jobs().contains(&format!("sccache-builds-{number}"));
    wait_until("both servers compile", || is_compiling(1) && is_compiling(2));
    cluster.servers.remove(0);
    let jobs = cluster.jobs().lines().count();
    wait_until("the other goes on", || cluster.jobs().lines().count() > jobs + 5);
    write(&cluster.path("broken"), "");

    let (status, printed) = (build.0.wait().unwrap(), fs::read_to_string(cluster.path("stderr")).unwrap());
    let [elsewhere, _, here] = counts(&printed);
    assert!(status.success() && elsewhere > 0 && here > 0, "{printed}");
    contains_all(&printed, &["failed in the cluster ran again here"]);
    assert!(client.ask(&["--show-stats", "--stats-format=json"])["stats"]["dist_errors"].as_u64() > Some(0));
    assert_eq!(hashes(&prefix), hashes(&cluster.build_alone(&SMOKE)));
    assert!(cluster.jobs().contains("--setenv PATH") && !cluster.jobs().contains("the-clients-secret"));
}

#[test]
#[ignore = "needs sccache-dist and bubblewrap: ci/matrix runs it"]
fn doctor_says_whether_the_cluster_answers_and_runs_our_compilers() {
    let mut cluster = Cluster::start();
    let client = cluster.client("client", "conf/client.toml");
    let doctor = |client: &Client| client.cli(&[&["doctor"], &SMOKE[..]].concat());
    contains_all(&doctor(&client).succeeds(), &["ok       cluster: 2 server(s)"]);
    contains_all(&cluster.jobs(), &["/cicc ", "/ptxas ", "/cudafe++ ", "probe.cc"]);
    assert!(!doctor(&cluster.client("alone", "none.toml")).succeeds().contains("cluster"));

    let conf = fs::read_to_string(cluster.path("conf/client.toml")).unwrap();
    write(&cluster.path("stranger.toml"), conf.replace("token = \"", "token = \"wrong"));
    doctor(&cluster.client("stranger", "stranger.toml")).fails_with(&["does not run these compilers", "401"]);
    write(&cluster.path("broken"), "");
    doctor(&client).fails_with(&["does not run these compilers", "failed on server"]);
    cluster.scheduler = None;
    doctor(&client).fails_with(&["scheduler does not answer"]);
}
