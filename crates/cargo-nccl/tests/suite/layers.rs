//! The engine's modules import one another in the order that docs/architecture.md shows, and never in a circle.

use std::{collections::BTreeSet, fs, path::Path};

use crate::support::*;

type Module = Vec<String>;

/// The paths that start at `text`, such as `a::{b, c::d}`. It moves past them.
fn paths(text: &mut &str) -> Vec<Module> {
    *text = text.trim_start();
    let mut found = Vec::new();
    if text.starts_with('{') {
        while !text.starts_with('}') {
            *text = &text[1..];
            found.extend(paths(text));
            *text = &text[text.find([',', '}']).unwrap()..];
        }
        *text = &text[1..];
        return found;
    }
    let name;
    (name, *text) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
    match text.strip_prefix("::") {
        Some(rest) => *text = rest,
        None => return Vec::from_iter((!name.is_empty()).then(|| vec![name.to_owned()])),
    }
    paths(text).into_iter().map(|rest| [vec![name.to_owned()], rest].concat()).collect()
}

/// Each pair of modules with one parent, of which the first imports from the second. Where a module imports
/// from one that it lies in, the pair is there both ways.
fn imports(src: &Path) -> BTreeSet<(Module, Module)> {
    let is_module = |path: &[String]| ["", ".rs"].iter().any(|end| src.join(path.join("/") + end).exists());
    let mut pairs = BTreeSet::new();
    for file in nccl_build::internal::list(src)
        .unwrap()
        .iter()
        .filter(|file| !file.ends_with("tests.rs") && !file.ends_with("earlier_faults.rs"))
    {
        let name = file.to_str().unwrap().trim_end_matches(".rs").trim_end_matches("/mod");
        let own: Module = name.split('/').map(str::to_owned).collect();
        let text = fs::read_to_string(src.join(file)).unwrap();
        let lines = text.lines().take_while(|line| !line.ends_with("mod tests {") && name != "lib");
        let code: String = lines.filter(|line| !line.trim().starts_with("//")).collect();
        let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
        for path in
            starts.filter(|(at, _)| !code[..*at].ends_with(':')).flat_map(|(at, _)| paths(&mut &code[at..]))
        {
            let mut used = own.clone();
            for part in path {
                match &*part {
                    "crate" => used.clear(),
                    "super" => _ = used.pop(),
                    _ if is_module(&[&used[..], std::slice::from_ref(&part)].concat()) => used.push(part),
                    _ => break,
                }
            }
            let shared = own.iter().zip(&used).take_while(|(one, other)| one == other).count();
            if shared == used.len() && shared < own.len() {
                pairs.extend([(own.clone(), used.clone()), (used, own.clone())]);
            } else if shared < own.len() {
                pairs.insert((own[..=shared].to_vec(), used[..=shared].to_vec()));
            }
        }
    }
    pairs
}

fn in_circles(mut pairs: BTreeSet<(Module, Module)>) -> Vec<String> {
    while let Some(pair) = pairs.iter().find(|(user, used)| {
        pairs.iter().all(|(other, _)| other != used) || pairs.iter().all(|(_, other)| other != user)
    }) {
        pairs.remove(&pair.clone());
    }
    pairs.iter().map(|(user, used)| format!("{} uses {}", user.join("::"), used.join("::"))).collect()
}

#[test]
fn no_import_leads_in_a_circle_or_to_a_higher_layer() {
    let pairs = imports(&repository().join("crates/nccl-build/src"));
    assert_eq!(in_circles(pairs.clone()), [""; 0]);
    let manual = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let layers = manual.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let layer = |module: &Module| {
        let has_it = |line: &str| {
            let mut names = line.trim().split("  ").next().unwrap().split(' ');
            line.starts_with(' ') == (module.len() == 2)
                && names.any(|name| name.trim_end_matches('/') == module[module.len() - 1])
        };
        layers.lines().position(has_it).unwrap_or_else(|| panic!("the manual lacks {module:?}"))
    };
    let shown = pairs.iter().filter(|(user, _)| user.len() == 1 || user.len() == 2 && user[0] == "compile");
    shown.for_each(|(user, used)| assert!(layer(user) <= layer(used), "{user:?} uses {used:?}"));
}

#[test]
fn a_circle_is_seen_at_any_depth() {
    let circles = |files: [(&str, &str); 2]| {
        let folder = scratch();
        files.iter().for_each(|(name, text)| write(&folder.path().join(name), text));
        in_circles(imports(folder.path())).len()
    };
    let first = ("a/b/c.rs", "use crate::{a::{b::d::{self, D}}, a::b::d::E};");
    assert_eq!(circles([first, ("a/b/d/e.rs", "fn f() { super::super::c::f() }")]), 2);
    assert_eq!(circles([first, ("a/b/d/e.rs", "use super::D;")]), 2);
    assert_eq!(circles([first, ("a/b/d/e.rs", "// use super::D;")]), 0);
}
