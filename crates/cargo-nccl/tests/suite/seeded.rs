//! A long series of changes in one cache.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use crate::{fork::Fork, support::*};

/// Two forks, and the settings that a user has reached by now.
struct History {
    forks: [Fork; 2],
    current: usize,
    variables: std::collections::BTreeMap<&'static str, String>,
}

impl History {
    fn build(&self, cache: &str) -> Command {
        let mut build = self.forks[self.current].build();
        build.arg("--cache").arg(self.forks[0].path(cache)).envs(&self.variables);
        build
    }

    fn toggle(&mut self, name: &'static str, value: &str) {
        if self.variables.remove(name).is_none() {
            self.variables.insert(name, value.to_owned());
        }
    }

    fn change(&mut self, kind: usize, rng: &mut fastrand::Rng) {
        let (fork, number) = (&self.forks[self.current], rng.u32(..));
        let used = format!("\n__attribute__((used)) static int edit{number} = {number}u;\n");
        match kind {
            0 => fork.append(["src/init.cc", "src/misc/utils.cc", "src/proxy.cc"][rng.usize(..3)], &used),
            1 => fork.edit(
                "src/device/all_reduce.h",
                "ncclRing *ring",
                &format!("if (nthreads == {}) __trap();\nncclRing *ring", 2000 + number % 999),
            ),
            2 => self.toggle("NCCL_SRC_OPTIONS", "TRACE=1"),
            3 => self.toggle("LDFLAGS", "-Wl,-z,now"),
            4 => self.toggle("NCCL_SRC_KERNELS", "smoke send_recv"),
            5 => self.current = 1 - self.current,
            6 => self.toggle("OCG_FLAGS", "-O0"),
            7 => write(&self.forks[0].path("ext/site.h"), used),
            8 => {
                command("find")
                    .arg(self.forks[0].path("cache"))
                    .args(["-exec", "touch", "-h", "-d", "+1 hour", "{}", "+"])
                    .succeeds();
                fork.append("src/debug.cc", &used);
                File::open(fork.source.join("src/debug.cc"))
                    .unwrap()
                    .set_modified(SystemTime::UNIX_EPOCH)
                    .unwrap();
            }
            _ => {
                fork.append("src/group.cc", &used);
                let mut child = self
                    .build("cache")
                    .process_group(0)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap();
                std::thread::sleep(Duration::from_millis(rng.u64(1000..6000)));
                command("bash").args(["-c", &format!("kill -KILL -- -{}", child.id())]).outcome();
                child.wait().unwrap();
            }
        }
    }
}

#[test]
#[ignore = "takes long: ci/matrix runs it"]
fn a_seeded_series_of_changes_in_one_cache_gives_a_clean_builds_bytes() {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut history =
        History { forks: [Fork::new(), Fork::new()], current: 0, variables: Default::default() };
    history.forks[1].edit("CMakeLists.txt", "\"Enable tracing\" OFF", "\"Enable tracing\" ON");
    write(&history.forks[0].path("ext/site.h"), "");
    history.forks.iter().for_each(|fork| fork.append("src/channel.cc", "#include \"site.h\"\n"));
    history.variables.insert("CXXFLAGS", format!("-O0 -I{}", history.forks[0].path("ext").display()));
    history.build("cache").succeeds();
    // Each kind of change, and all but the costly options twice.
    let mut kinds: Vec<_> = (0..10).chain((0..10).filter(|kind| ![2, 6].contains(kind))).collect();
    rng.shuffle(&mut kinds);
    for (step, kind) in kinds.into_iter().enumerate() {
        history.change(kind, &mut rng);
        history.build("cache").succeeds();
        if step % 6 == 5 {
            let out = history.forks[history.current].path("out");
            let warm = hashes(&out);
            fs::remove_dir_all(&out).unwrap();
            history.build(&format!("clean-{step}")).env_remove("OCG_FLAGS").succeeds();
            assert_eq!(warm, hashes(&out), "after step {step}");
        }
    }
}
