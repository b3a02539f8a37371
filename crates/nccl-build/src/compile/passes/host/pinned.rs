//! Checks that every header and macro that goes into a unit of host sources is the tested release's.

use std::collections::BTreeSet;

use super::fields;
use crate::compile::graph::{Graph, Step, from_root};
use crate::model::{TestedRelease, Words};
use crate::{files, source::Tree};

/// A tree whose headers are those of a tested release.
pub(super) struct Pinned {
    pub tested: TestedRelease,
    pub unchanged_sources: BTreeSet<&'static str>,
}

/// The first of these flags that may give the preprocessor other text or other macros than `macros`.
pub(crate) fn flag_that_changes_text<'a>(
    mut flags: impl Iterator<Item = &'a str>,
    macros: &Words,
) -> Option<&'a str> {
    let harmless = ["-O", "-g", "-W", "-f", "-m", "-std=", "-pipe", "-pthread", "-l", "-L"];
    flags.find(|flag| match flag.strip_prefix("-D") {
        Some(definition) => !macros.has(definition.split('=').next().unwrap_or_default()),
        None => {
            flag.starts_with("-Wp,")
                || !["-c", "-o"].contains(flag) && !harmless.iter().any(|start| flag.starts_with(start))
        }
    })
}

impl Pinned {
    /// `users` has the user's patches, and none of our changes.
    pub fn new(users: &Tree, earlier: &[&Tree], version: &str) -> Result<Self, String> {
        let tested = TestedRelease::of(version).ok_or(format!("no units were tested for NCCL {version}"))?;
        let are_tested = |headers: &Tree| headers.sha256() == tested.units().headers_sha256;
        let ours = tested.headers(users);
        let has_only_gained_fields = |released: &&Tree| {
            let its = tested.headers(released);
            let is_like = |name: &String| {
                ours.0[name] == its.0[name] || fields::are_all_that_is_new(&ours.text(name), name, released)
            };
            are_tested(&its) && ours.0.keys().eq(its.0.keys()) && ours.0.keys().all(is_like)
        };
        if !are_tested(&ours) && !earlier.iter().any(has_only_gained_fields) {
            return Err(format!("the headers are not those of NCCL {version}"));
        }
        Ok(Self { unchanged_sources: tested.unchanged_sources(users), tested })
    }

    pub fn check_flags(&self, step: &Step, macros: &Words) -> Result<(), String> {
        let (folders, kinds) = (step.include_folders(), self.tested.sources.values());
        let from_root: Vec<_> =
            folders.iter().map(|folder| from_root(folder, &step.folder).unwrap_or_default()).collect();
        if !{ kinds }.any(|kind| kind.includes.iter().eq(&from_root)) {
            return Err("the build files search other folders for headers than the release's do".into());
        }
        let others = step.flags().filter(|flag| !flag.starts_with("-I") && !folders.contains(flag));
        flag_that_changes_text(others, macros)
            .map_or(Ok(()), |flag| Err(format!("the build files pass {flag}")))
    }

    /// The build files make headers too: nccl.h, the commit's name, and copies.
    pub fn check_made_headers(graph: &Graph) -> Result<(), String> {
        let files = || graph.files.0.iter();
        let sources: BTreeSet<_> = files()
            .filter(|(name, _)| name.starts_with("source/"))
            .map(|(name, bytes)| (files::name_of(name.as_ref()), bytes))
            .collect();
        let lines = |name: &str| graph.files.text(name).lines().map(str::to_owned).collect::<Vec<_>>();
        let is_own = |(name, bytes): &(&String, &std::rc::Rc<[u8]>)| match name.as_str() {
            "build/include/nccl.h" => {
                let (template, made) = (lines("source/src/nccl.h.in"), lines(name));
                let is_filled_in = |(old, new): (&String, &String)| old == new || old.contains("${nccl:");
                template.len() != made.len() || !template.iter().zip(&made).all(is_filled_in)
            }
            "build/obj/include/nccl_git_version.h" => false,
            _ => {
                ["build/include/", "build/obj/include/"].iter().any(|folder| name.starts_with(folder))
                    && !sources.contains(&(files::name_of(name.as_ref()), bytes))
            }
        };
        files().find(is_own).map_or(Ok(()), |(name, _)| Err(format!("the build files make their own {name}")))
    }
}
