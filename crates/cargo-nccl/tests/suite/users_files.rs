//! No file of the user's is lost, and bad input gets a quick error that names its cause.

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    process::Stdio,
};

use crate::{fork::Fork, support::*};

#[test]
fn toolchain_install_refuses_a_folder_that_it_did_not_make() {
    let folder = scratch();
    write(&folder.path().join("cuda-13.0/mine"), "mine");
    let mut install = cli(&["toolchain", "install", "13.0"]);
    install.env("NCCL_SRC_TOOLCHAINS_DIR", folder.path()).fails_with(&["cuda-13.0 exists", "move it away"]);
    assert_eq!(hashes(&folder.path().join("cuda-13.0")).len(), 1);
}

#[test]
fn prune_leaves_what_is_not_ours_and_follows_no_link() {
    let folder = scratch();
    let work = folder.path().join("cache/v1/work");
    for name in ["cache/v1/work/mine/file", "cache/v1/work/0123456789abcdef/file", "elsewhere/file"] {
        write(&folder.path().join(name), "mine");
    }
    // It has a name and a lock such as ours.
    symlink(folder.path().join("elsewhere"), work.join("fedcba9876543210")).unwrap();
    write(&folder.path().join("cache/v1/locks/fedcba9876543210"), "");
    let before = hashes(folder.path());
    cli(&["cache", "prune", "--all", "--cache=cache"]).current_dir(folder.path()).succeeds();
    assert_eq!((hashes(folder.path()), fs::read_dir(work).unwrap().count()), (before, 3));
}

#[test]
fn an_edit_to_an_installed_file_is_named_and_kept() {
    smoke();
    let folder = scratch();
    let install =
        || cli(&["build", "--static", "--bitcode", "--prefix"]).arg(folder.path()).args(SMOKE).log();
    install();
    write(&folder.path().join("lib/pkgconfig/nccl.pc"), "edited");
    let printed = install();
    contains_all(&printed, &["warning: ", "nccl.pc had been changed"]);
    assert_eq!(
        fs::read_to_string(printed.split("is now ").nth(1).unwrap().lines().next().unwrap()).unwrap(),
        "edited"
    );
    cli(&["inspect"]).arg(folder.path()).succeeds();

    let manifest = folder.path().join("share/nccl-src/manifest.json");
    write(&manifest, fs::read_to_string(&manifest).unwrap().replace("\"format\": 1", "\"format\": 2"));
    cli(&["build", "--prefix"]).arg(folder.path()).args(SMOKE).fails_with(&["has format 2", "update"]);
}

#[test]
fn of_two_builds_into_one_prefix_with_no_cache_one_waits() {
    let fork = Fork::miniature();
    let builds = [(); 2].map(|()| {
        fork.build().arg("--cache=off").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    });
    let outputs = builds.map(|build| build.wait_with_output().unwrap());
    assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    assert!(
        outputs
            .iter()
            .any(|output| String::from_utf8_lossy(&output.stderr).contains("Waiting for another build into"))
    );
    assert!(
        fork.manifest()["problems"].as_array().unwrap().is_empty()
            && !fork.path("out/.nccl-src-work").exists()
    );
}

#[test]
fn a_prefix_and_a_cache_inside_the_source_are_not_source() {
    let fork = Fork::miniature();
    let build = || {
        cli(&["build", "--arch=90", "--source-dir=.", "--prefix=./nccl", "--cache=c"])
            .current_dir(&fork.source)
            .log()
    };
    contains_all(&build(), &["Compiling"]);
    write(&fork.source.join("src/probe.cc~"), "backup");
    contains_all(&build(), &["Cached"]);
}

#[test]
fn limits_hold_for_what_an_archive_expands_to_and_for_streams() {
    let fork = Fork::new();
    File::create(fork.source.join("large")).unwrap().set_len(20 << 20).unwrap();
    // With this much memory, a limit that is checked too late fails the test.
    let plan = |arguments: &str| {
        let mut shell = command("bash");
        shell
            .current_dir(fork.path(""))
            .args(["-c", &format!("ulimit -v 2000000; {CLI} plan --arch 90 {arguments}")]);
        shell
    };
    for link in ["ln -s large", "ln large"] {
        let script = format!("for n in $(seq 400); do {link} link$n; done; tar czf ../links.tgz .; rm link*");
        command("bash").current_dir(&fork.source).args(["-ec", &script]).succeeds();
        plan("--archive links.tgz").fails_with(&["limit of 256 MiB"]);
    }
    plan("--archive /dev/zero").fails_with(&["/dev/zero", "limit of 256 MiB"]);
    plan("--patches /dev/zero").fails_with(&["/dev/zero", "limit of 64 MiB"]);
    contains_all(&plan(&format!("--archive <(cat {})", archive().display())).succeeds(), &[SHA256]);

    fs::create_dir(fork.source.join("out")).unwrap();
    File::create(fork.source.join("out/results")).unwrap().set_len(1 << 30).unwrap();
    fork.run("plan").fails_with(&["limit of 256 MiB", "out/"]);
}

#[test]
fn a_missing_temporary_folder_and_full_disks_are_named() {
    for subcommand in ["doctor", "build"] {
        cli(&[subcommand]).args(SMOKE).env("TMPDIR", "/nowhere").fails_with(&["TMPDIR is /nowhere"]);
    }
    for arguments in [&["plan", "--arch=90"], &["env", smoke().to_str().unwrap()]] {
        cli(arguments)
            .stdout(File::create("/dev/full").unwrap())
            .fails_with(&["standard output", "No space left"]);
    }
    let folder = scratch();
    let script = r#"mount -t tmpfs -o size=1m none "$1"; "$2" build --arch 90 --kernels smoke --static --bitcode --prefix "$1/out""#;
    isolated(script)
        .arg(folder.path())
        .arg(CLI)
        .fails_with(&["the disk is full", folder.path().to_str().unwrap()]);
}

/// The second user is the same one in a user namespace, under another id and with no power over files.
#[test]
fn another_users_stopped_build_in_a_shared_cache_is_no_obstacle() {
    let fork = Fork::miniature();
    fork.build().arg("--cache=cache").succeeds();
    let entry = fs::read_dir(fork.path("cache/v1/builds")).unwrap().next().unwrap().unwrap().path();
    fs::remove_file(entry.join("share/nccl-src/manifest.json")).unwrap();
    let theirs = fs::read_dir(fork.path("cache/v1/work")).unwrap().next().unwrap().unwrap().path();
    let set_mode = |mode| {
        [&entry, &theirs].map(|folder| fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap())
    };
    set_mode(0o555);
    let mut other = command("unshare");
    other.args([
        "--map-user=4321",
        "--map-group=4321",
        CLI,
        "build",
        "--arch=90",
        "--cache=cache",
        "--prefix=other",
        "--source-dir",
    ]);
    let outcome = other.arg(&fork.source).current_dir(fork.path("")).outcome();
    set_mode(0o755);
    assert!(outcome.0, "{}", outcome.2);
    assert_eq!(hashes(&fork.path("other")), hashes(&fork.path("out")));
}
