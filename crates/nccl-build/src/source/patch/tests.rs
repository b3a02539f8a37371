use super::*;

const HUNK: &str = "@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n";

fn tree(files: &[(&str, &str)]) -> Tree {
    Tree(files.iter().map(|(name, text)| ((*name).to_owned(), text.as_bytes().into())).collect())
}

fn patched(patch: &[u8], source: &str) -> Result<Tree> {
    let mut tree = tree(&[("src/a.cc", source)]);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("my.patch"), patch).unwrap();
    read_users(&folder.path().join("my.patch"), &crate::Build::new().context())?[0]
        .apply(&mut tree)
        .map(|_| tree)
}

#[test]
fn patches_apply_as_git_and_diff_write_them() {
    let git = format!(
        "diff --git a/src/a.cc b/src/a.cc\nindex 1..2 100644\n--- a/src/a.cc\n+++ b/src/a.cc\n{HUNK}"
    );
    let date = "\t2026-01-01 10:00:00.000000000 +0000";
    let utf16: Vec<u8> = format!("\u{feff}{git}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for patch in [
        git.clone().into_bytes(),
        git.replace('\n', "\r\n").into_bytes(),
        git.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{}", git.trim_end()).into_bytes(),
        format!("From 1 Mon\nSubject: x\n\nWhy.\n---\n src/a.cc | 2 +-\n\n{git}-- \n2.47.3\n\n").into_bytes(),
        format!("--- src/a.cc.orig{date}\n+++ src/a.cc{date}\n{HUNK}").into_bytes(),
        format!("--- src/a.cc{date}\n+++ /tmp/edited.cc{date}\n{HUNK}").into_bytes(),
        format!("diff -ru old/src/a.cc new/src/a.cc\n--- old/src/a.cc\n+++ new/src/a.cc\n{HUNK}")
            .into_bytes(),
        utf16,
    ] {
        for source in ["one\ntwo\nthree\n", "\u{feff}one\ntwo\nthree\n"] {
            let shown = String::from_utf8_lossy(&patch);
            assert_eq!(patched(&patch, source), Ok(tree(&[("src/a.cc", "one\n2\nthree\n")])), "{shown}");
        }
    }
}

#[test]
fn files_are_created_renamed_and_deleted() {
    for old in ["/dev/null", "a/src/b.h"] {
        let create = format!("--- {old}\n+++ b/src/b.h\n@@ -0,0 +1 @@\n+new\n");
        assert_eq!(patched(create.as_bytes(), "x\n"), Ok(tree(&[("src/a.cc", "x\n"), ("src/b.h", "new\n")])));
    }
    let rename =
        "diff --git a/src/a.cc b/src/c.cc\nsimilarity index 100%\nrename from src/a.cc\nrename to src/c.cc\n";
    assert_eq!(patched(rename.as_bytes(), "x\n"), Ok(tree(&[("src/c.cc", "x\n")])));
    assert_eq!(patched(b"--- a/src/a.cc\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "x\n"), Ok(tree(&[])));
}

#[test]
fn changes_to_docs_that_were_not_read_are_skipped() {
    let change = |name: &str| format!("--- a/{name}\n+++ b/{name}\n{HUNK}");
    let patch = ["README.md", "docs/env.rst", "src/a.cc", "src/notes.md"].map(change).concat();
    assert_eq!(patched(patch.as_bytes(), "one\ntwo\nthree\n"), Ok(tree(&[("src/a.cc", "one\n2\nthree\n")])));
    assert!(patched(change("src/docs/b.cc").as_bytes(), "").unwrap_err().problem().contains("no file"));

    let create = "--- /dev/null\n+++ b/src/new.md\n@@ -0,0 +1,3 @@\n+one\n+two\n+three\n";
    let series = patched(format!("{create}{}", change("src/new.md")).as_bytes(), "").unwrap();
    assert_eq!(*series.0["src/new.md"], *b"one\n2\nthree\n");
}

#[test]
fn a_failure_names_the_patch_the_file_and_the_hunk() {
    let problem = |patch: &str| patched(patch.as_bytes(), "other\n").unwrap_err().problem().to_owned();
    let misfit = problem(&format!("--- a/src/a.cc\n+++ b/src/a.cc\n{HUNK}"));
    assert!(misfit.ends_with("my.patch does not apply: src/a.cc: hunk #1 matches no lines"), "{misfit}");
    assert!(problem(&format!("--- a/src/z.cc\n+++ b/src/z.cc\n{HUNK}")).contains("no file b/src/z.cc"));
    assert!(problem("--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n").contains("leaves the source folder"));
    for start in ["", "diff --git a/src/a.cc b/src/a.cc\n"] {
        assert!(problem(&format!("{start}--- a/src/a.cc\n+++ b/src/a.cc\n")).contains("no hunk"));
    }
    assert!(problem("just words\n").contains("my.patch cannot be read"));
}

#[test]
fn printed_patches_apply_and_damaged_ones_never_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let mut text = || (0..rng.usize(1..12)).map(|_| format!("{}\n", rng.u8(..4))).collect::<String>();
        let (old, new) = (text(), text());
        let mut options = diffy::DiffOptions::new();
        options.set_original_filename("a/src/a.cc").set_modified_filename("b/src/a.cc");
        let mut patch = options.create_patch(&old, &new).to_string().into_bytes();
        if old != new {
            assert_eq!(patched(&patch, &old), Ok(tree(&[("src/a.cc", &new)])));
        }
        let place = rng.usize(..patch.len());
        patch[place] = *rng.choice(b"@+- \n09,/").unwrap();
        let _ = patched(&patch, &old);
    }
}

#[test]
fn a_new_file_gets_the_path_that_the_patch_names() {
    for header in
        ["--- /dev/null\n+++ b/plugin/src/new.cc", "--- old/plugin/src/new.cc\n+++ new/plugin/src/new.cc"]
    {
        let created = patched(format!("{header}\n@@ -0,0 +1 @@\n+new\n").as_bytes(), "x\n");
        assert_eq!(created, Ok(tree(&[("src/a.cc", "x\n"), ("plugin/src/new.cc", "new\n")])));
    }
}

#[test]
fn fuzz_is_reported_and_needs_one_place() {
    let patch = Patch::users("p".into(), format!("--- a/src/a.cc\n+++ b/src/a.cc\n{HUNK}")).unwrap();
    let mut changed = tree(&[("src/a.cc", "zero\none\ntwo\n3\n")]);

    let printed = patch.apply(&mut changed).unwrap();
    assert_eq!(printed.fuzzed, ["src/a.cc: hunk #1 went to line 2"]);
    assert_eq!(changed, tree(&[("src/a.cc", "zero\none\n2\n3\n")]));
    let error = patch.apply(&mut tree(&[("src/a.cc", "two\n3\ntwo\n")])).unwrap_err();
    assert!(error.problem().contains("more than one place"), "{error}");
}

#[test]
fn a_change_that_the_source_has_is_called_applied_and_is_never_added_twice() {
    let adds = "--- a/src/a.cc\n+++ b/src/a.cc\n@@ -1,2 +1,3 @@\n one\n+new\n two\n";
    let creates = "--- /dev/null\n+++ b/src/a.cc\n@@ -0,0 +1,3 @@\n+one\n+new\n+two\n";
    for patch in [adds, creates] {
        let error = patched(patch.as_bytes(), "one\nnew\ntwo\n").unwrap_err();
        assert!(error.problem().contains("my.patch is already applied"), "{error}");
    }
    assert!(patched(creates.as_bytes(), "other\n").unwrap_err().problem().ends_with("which exists"));
}

#[test]
fn every_hunk_that_fails_is_shown_with_the_nearest_lines() {
    let patch = format!("--- a/src/a.cc\n+++ b/src/a.cc\n{HUNK}@@ -5,3 +5,3 @@\n five\n-six\n+6\n seven\n");
    let error = patched(patch.as_bytes(), "zero\none\nTWO\nthree\nfour\nfive\nSIX\nseven\n").unwrap_err();
    for part in
        ["#1 matches no lines; the nearest start at line 2", "3 is `TWO`", "has `two`", "#2", "7 is `SIX`"]
    {
        assert!(error.problem().contains(part), "{error}");
    }
}

#[test]
fn a_link_or_a_picture_with_no_contents_is_refused() {
    let create = |name: &str, mode: u32, rest: &str| {
        let patch = format!("diff --git a/{name} b/{name}\nnew file mode {mode}\nindex 0..1\n{rest}");
        patched(patch.as_bytes(), "").map_err(|error| error.problem().to_owned())
    };
    let link = create("src/b.h", 120000, "--- /dev/null\n+++ b/src/b.h\n@@ -0,0 +1 @@\n+a.h\n");
    assert!(link.unwrap_err().contains("src/b.h is a link"));
    let marker = |name: &str| create(name, 100644, &format!("Binary files /dev/null and b/{name} differ\n"));
    assert!(marker("src/b.bin").unwrap_err().contains("--binary") && marker("docs/b.png").is_ok());
}
