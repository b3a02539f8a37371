//! What the manual tells a reader to type, or states as a fact, holds.

use std::fs;

use nccl_build::internal::{FAULTS, Harm, NEWEST_READ};

use crate::{fork::Fork, support::*};

fn page(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

#[test]
fn the_page_of_faults_is_the_table() {
    let (page, mut tables) = (page("docs/faults.md"), [String::new(), String::new()]);
    for fault in FAULTS {
        let ours = fault.fix.or((fault.harm == Harm::WrongSymmetricResult).then_some("Left out"));
        let cells = [fault.since, fault.mended_in, ours]
            .map(|cell| cell.map_or(" ".into(), |text| format!(" {text} ")));
        let (first, rest) = fault.effect.split_at(1);
        tables[usize::from(fault.harm == Harm::Failure)] +=
            &format!("| {}{rest} |{}|\n", first.to_uppercase(), cells.join("|"));
    }
    for table in tables {
        assert!(page.contains(&format!("|---|\n{table}\n")), "docs/faults.md must have:\n{table}");
    }
    contains_all(&page, &[NEWEST_READ]);
}

#[test]
fn each_dependency_line_names_a_crate_of_this_checkout() {
    let pages = command("git")
        .current_dir(repository())
        .args(["grep", "-hE", "^nccl-[a-z]+ = ", "--", "*.md"])
        .succeeds();
    assert!(pages.lines().count() >= 4);
    for line in pages.lines() {
        let path = line
            .split_once("path = \"../nccl-src")
            .unwrap_or_else(|| panic!("{line}"))
            .1
            .split('"')
            .next()
            .unwrap();
        contains_all(
            &page(&format!(".{path}/Cargo.toml")),
            &[&format!("name = \"{}\"", line.split(' ').next().unwrap())],
        );
    }
}

#[test]
fn a_checkout_with_no_links_lacks_nothing_that_a_build_reads() {
    let links = command("find")
        .current_dir(repository())
        .args(["crates", "src", "build.rs", "-type", "l"])
        .succeeds();
    assert!(links.lines().all(|path| path.contains("/LICENSE-") || path.ends_with("/NOTICE")), "{links}");
    assert_eq!(page("crates/nccl-sys/build/loader.rs"), page("crates/nccl-build/src/loader.rs"));
}

#[test]
fn the_offline_recipe_outlives_cargo_vendor_and_takes_only_the_release() {
    let fork = Fork::new();
    let project = fork.path("project");
    write(
        &project.join("Cargo.toml"),
        "[package]\nname = \"app\"\nedition = \"2024\"\n[dependencies]\nfastrand = \"2\"\n",
    );
    write(&project.join("src/main.rs"), "fn main() {}");
    let run = |subcommand: &str| {
        let mut run = cli(&[subcommand]);
        run.current_dir(&project).env("NCCL_SRC_ARCHS", "90").env("NCCL_SRC_KERNELS", "smoke");
        run
    };
    let rehearse = |subcommand: &str| {
        let mut run = run(subcommand);
        run.arg("--offline").env("NCCL_SRC_CACHE", fork.path("empty"));
        run
    };
    rehearse("vendor").fails_with(&["offline"]);
    let vendored = project.join(run("vendor").succeeds().trim());
    cargo(&project, &["vendor", "--offline"]).succeeds();
    assert!(project.join("vendor/fastrand").exists());
    contains_all(&rehearse("doctor").succeeds(), &["source: NCCL 2.29.7, with"]);

    let recipe = page("docs/offline.md");
    write(
        &project.join(".cargo/config.toml"),
        recipe.split("```").nth(1).unwrap().trim_start_matches("toml"),
    );
    rehearse("doctor").succeeds();
    command("tar").arg("czf").arg(&vendored).arg("-C").arg(&fork.source).arg(".").succeeds();
    rehearse("doctor").fails_with(&["is not NCCL 2.29.7-1 as released"]);
    fs::rename(&vendored, fork.path("own.tgz")).unwrap();
    contains_all(&rehearse("doctor").arg("--archive=../own.tgz").succeeds(), &["not the release's archive"]);
}

#[test]
fn an_offline_command_keeps_cargo_offline_too() {
    let project = scratch();
    write(&project.path().join("Cargo.toml"), "");
    write_script(&project.path().join("cargo"), "echo \"$@\" > asked");
    for (name, value) in [("CARGO_NET_OFFLINE", "true"), ("NCCL_SRC_OFFLINE", "yes")] {
        let mut plan = cli(&["plan", "--arch=1"]);
        plan.current_dir(&project).env("CARGO", project.path().join("cargo")).env(name, value).outcome();
        contains_all(&fs::read_to_string(project.path().join("asked")).unwrap(), &["--offline"]);
    }
}
