//! Builds that are killed, raced, damaged and moved, and must still give the same bytes.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use crate::support::*;

/// A user whose folders have every character that troubles a shell, inside a git repository.
struct Awkward {
    home: PathBuf,
    temporary: tempfile::TempDir,
    _folder: tempfile::TempDir,
}

impl Awkward {
    fn new() -> Self {
        let folder = scratch();
        let home = folder.path().join("it's \"$HOME\" `false` caf\u{e9};#");
        cache_with_archive(home.join("cache"));
        let temporary = scratch();
        command("git").args(["init", "-q"]).arg(temporary.path()).succeeds();
        // Copied, or a link would be followed back to the plain path.
        command("cp").args(["-a", "--reflink=auto"]).arg(cuda_root()).arg(home.join("cuda")).succeeds();
        Self { home, temporary, _folder: folder }
    }

    fn build(&self, prefix: &str) -> Command {
        let mut build = command("env");
        // A suite that a script starts in the background would hand down an ignored SIGINT.
        build
            .args(["--default-signal=INT", "sh"])
            .args(["-c", "umask 077; exec \"$@\"", "sh", CLI, "build", "--static", "--bitcode", "--jobs=3"])
            .args(SMOKE);
        build.args(["--cache=cache", "--prefix", prefix]).current_dir(&self.home);
        build.env("TMPDIR", self.temporary.path()).env("NVCC", self.home.join("cuda/bin/nvcc"));
        build.env("LC_ALL", "tr_TR.UTF-8").env("TZ", "Asia/Tokyo").env("USER", "other");
        build
    }

    /// Starts a build, and returns when it reports `phase`.
    fn start_until(&self, phase: &str) -> Child {
        let mut child =
            self.build("out").process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut printed = String::new();
        assert!(lines.any(|line| (printed += &line, line.contains(phase)).1), "no {phase} in {printed}");
        thread::spawn(move || lines.count());
        child
    }

    fn find(&self, name: &str) -> Vec<PathBuf> {
        let (_, listed, _) = command("find").arg(self.temporary.path()).args(["-name", name]).outcome();
        listed.lines().map(PathBuf::from).collect()
    }

    fn finished_objects(&self) -> Vec<String> {
        // Each kept object has a list, whose first line ends with the object's name.
        let name = |list: PathBuf| {
            let text = fs::read_to_string(list).ok()?;
            Some(text.lines().next()?.rsplit('/').next()?.to_owned())
        };
        let mut names: Vec<_> = self.find("*.list").into_iter().filter_map(name).collect();
        names.sort();
        names
    }

    /// The processes that are at work in the build tree.
    fn processes(&self) -> usize {
        let folders = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path().join("cwd")).ok());
        folders.filter(|folder| folder.starts_with(self.temporary.path())).count()
    }
}

/// To the process alone, or to its whole group as a terminal would.
fn signal(mut child: Child, name: &str, whole_group: bool) {
    let target = format!("{}{}", if whole_group { "-" } else { "" }, child.id());
    command("bash").args(["-c", "kill -s $0 -- $1", name, &target]).outcome();
    child.wait().unwrap();
}

/// One story, because each step needs the minute of compiling that the one before has done.
#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn a_build_that_suffers_everything_still_gives_the_same_bytes() {
    let reference = hashes(smoke());
    let user = Awkward::new();

    for (phase, milliseconds) in
        [("archive:", 200), ("Configuring", 0), ("Configuring", 700), ("Compiling NCCL", 200)]
    {
        let child = user.start_until(phase);
        thread::sleep(Duration::from_millis(milliseconds));
        signal(child, "KILL", true);
    }
    let mut finished = Vec::new();
    for (name, whole_group) in [("KILL", false), ("INT", true), ("KILL", true)] {
        let child = user.start_until("Compiling NCCL");
        wait_until("an object is finished", || user.finished_objects().len() > finished.len());
        finished = user.finished_objects();
        thread::sleep(Duration::from_millis(500));
        assert!(user.processes() > 0);
        signal(child, name, whole_group);
        // Left alone, the compilers would go on to finish their objects.
        thread::sleep(Duration::from_millis(500));
        let at_the_signal = user.finished_objects();
        wait_until("no compiler runs", || user.processes() == 0);
        assert_eq!(user.finished_objects(), at_the_signal, "{name}");
        finished.retain(|object| at_the_signal.contains(object));
    }

    // Killed while linking, and then four at once.
    let child = user.start_until("Compiling NCCL");
    wait_until("linking begins", || user.finished_objects().contains(&"device_link.o".into()));
    signal(child, "KILL", true);
    let racers = ["a", "b", "c", "d"]
        .map(|prefix| user.build(prefix).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let logs = racers.map(|child| String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap());
    let compilers: Vec<_> = logs.iter().filter(|log| log.contains("Compiling NCCL")).collect();
    assert_eq!(compilers.len(), 1, "{logs:#?}");
    let again = compiled_objects(compilers[0]);
    assert!(
        finished.len() >= 3 && !finished.iter().any(|object| again.contains(object)),
        "{finished:?} {again:?}"
    );
    for prefix in ["a", "b", "c", "d"] {
        assert_eq!(hashes(&user.home.join(prefix)), reference, "{logs:#?}");
    }

    // Killed while installing.
    signal(user.start_until("Cached"), "KILL", true);
    user.build("out").succeeds();
    cli(&["inspect"]).arg(user.home.join("out")).succeeds();

    // A cut-off library in the cache, and a damaged object behind it.
    let entry = fs::read_dir(user.home.join("cache/v1/builds")).unwrap().next().unwrap().unwrap().path();
    write(&entry.join("lib/libnccl.so.2.29.7"), "\x7fELF");
    let list = user.find("*.list").into_iter().find(|list| holds(list, "client.cc.o")).unwrap();
    write(&list.with_extension("list.o"), "damaged");
    let log = user.build("a").log();
    contains_all(&log, &["the cached build is damaged"]);
    assert_eq!(compiled_objects(&log), ["client.cc.o"]);
    assert_eq!(hashes(&user.home.join("a")), reference);

    edits_recompile_only_what_they_touch(&user);

    let listed = cli(&["cache", "list", "--cache=cache"]).current_dir(&user.home).succeeds();
    contains_all(&listed, &["builds", "smoke; sm_90", "work"]);
    cli(&["cache", "prune", "--cache=cache"]).current_dir(&user.home).succeeds();
    assert!(user.find("*.o").is_empty() && !entry.exists());
    cli(&["inspect"]).arg(user.home.join("a")).succeeds();
}

fn edits_recompile_only_what_they_touch(user: &Awkward) {
    let source = unpack_source(&user.home);
    let file = source.join("src/misc/nvmlwrap.cc");
    let original = fs::read_to_string(&file).unwrap();
    let build = || {
        let mut build = user.build("edited");
        build.env("NCCL_SRC_DIR", &source);
        build
    };
    write(&file, format!("{original}\nint edited = 1;\n"));
    let before = hashes(&source);
    let mut compiled = compiled_objects(&build().log());
    compiled.sort();
    // The first edit takes the file out of its group.
    let is_both =
        matches!(&compiled[..], [group, own] if group.starts_with("host_") && own == "nvmlwrap.cc.o");
    assert!(is_both, "{compiled:?}");
    assert_eq!(hashes(&source), before);

    write(&file, format!("{original}\nint broken = nothing;\n"));
    let printed = build().fails_with(&["src/misc/nvmlwrap.cc", "'nothing' was not declared", "log: /"]);
    assert!(printed.split_once("error: ").unwrap().1.lines().count() < 8, "{printed}");

    // The launcher stands in for the kernel's out-of-memory killer.
    write_script(&user.home.join("killed"), "kill -9 $$");
    build().arg("--launcher=./killed").fails_with(&["lack of memory", "fewer jobs"]);
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn another_selection_reuses_the_host_objects_and_unchanged_kernels() {
    let folder = scratch();
    // A patch that changes no code gives new keys, so that no earlier run's build is found.
    let note = format!("--- /dev/null\n+++ b/note.txt\n@@ -0,0 +1 @@\n+{}\n", folder.path().display());
    let patch = folder.path().join("note.patch");
    write(&patch, &note);
    let compile = |kernels: &str| {
        let mut build = cli(&["build", "--arch=90", "--kernels", kernels, "--patches=note.patch"]);
        let mut compiled = compiled_objects(&build.current_dir(folder.path()).log());
        // These depend on the whole selection.
        compiled.retain(|name| {
            !name.contains("_table")
                && !name.starts_with("sym_kernels_host")
                && !name.starts_with("device_link")
                && !name.starts_with("stubs")
        });
        compiled
    };
    // Whatever earlier runs left in the work tree, it now holds these objects.
    compile("smoke");
    // An edit that no earlier run has made, so that its kernels must be compiled.
    let edit = |header: &str| {
        format!(
            "--- a/src/device/{header}\n+++ b/src/device/{header}\n@@ -0,0 +1 @@\n+// {}\n",
            folder.path().display()
        )
    };
    let note = note + &edit("sendrecv.h");
    write(&patch, &note);
    let compiled = compile("send_recv");
    assert!(matches!(&compiled[..], [only] if only.starts_with("sendrecv")), "{compiled:?}");
    // The kernels of `smoke` outlast a build that had no use for them.
    assert_eq!(compile("smoke send_recv"), [""; 0]);

    // They do not outlast an edit that such a build made to their header.
    write(&patch, note + &edit("all_reduce.h"));
    assert_eq!(compile("send_recv"), [""; 0]);
    let compiled = compile("smoke send_recv");
    assert!(
        !compiled.is_empty() && compiled.iter().all(|name| name.starts_with("allreduce_")),
        "{compiled:?}"
    );
}

#[test]
fn a_prefix_keeps_other_files_and_a_read_only_cache_still_serves() {
    smoke();
    let folder = scratch();
    write(&folder.path().join("lib/libother.so"), "theirs");
    let script =
        r#"cache=${XDG_CACHE_HOME:-$HOME/.cache}/nccl-src; mount --bind -o ro "$cache" "$cache"; exec "$@""#;
    let mut build = isolated(script);
    build
        .args([CLI, "build", "--static", "--bitcode"])
        .args(SMOKE)
        .arg("--prefix")
        .arg(folder.path())
        .succeeds();
    assert_eq!(fs::read_to_string(folder.path().join("lib/libother.so")).unwrap(), "theirs");

    fs::remove_dir_all(folder.path().join("share")).unwrap();
    cli(&["build"])
        .args(SMOKE)
        .arg("--prefix")
        .arg(folder.path())
        .fails_with(&["nccl-src did not put it there"]);
}

#[test]
fn a_limit_on_file_size_and_a_lost_manifest_get_advice_that_works() {
    let folder = scratch();
    let (prefix, fresh) = (folder.path().join("out"), crate::fork::Fork::miniature());
    let build = |limit: &str| {
        let mut build = command("sh");
        build.args([
            "-c",
            "ulimit -f $0; exec \"$@\"",
            limit,
            CLI,
            "build",
            "--static",
            "--bitcode",
            "--prefix",
        ]);
        build.arg(&prefix).args(SMOKE).current_dir(folder.path());
        build
    };
    smoke();
    build("8").fails_with(&["limited to 4 KiB", "ulimit -f"]);
    build("8").arg("--source-dir").arg(&fresh.source).fails_with(&["ulimit -f"]);
    build("unlimited").succeeds();
    assert_eq!(hashes(&prefix), hashes(smoke()));

    write(&prefix.join("share/nccl-src/manifest.json"), "");
    build("unlimited").fails_with(&["damaged", "remove that folder"]);
    cli(&["inspect"]).arg(&prefix).fails_with(&["remove its prefix"]);
    fs::remove_dir_all(&prefix).unwrap();
    build("unlimited").succeeds();
}
