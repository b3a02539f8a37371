//! Checks that every header and macro that goes into a unit of host sources is the tested release's.

use super::fields;
use crate::compile::graph::{Graph, Step, from_root};
use crate::model::{TestedRelease, Words};
use crate::{prelude::*, source::Tree};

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
        Some(definition) => !macros.has(definition.up_to('=')),
        None => flag.starts_with("-Wp,") || !flag.is_among("-c -o") && !flag.starts_with_any(&harmless),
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
            let mut changed = ours.0.keys().filter(|name| ours.0.get(*name) != its.0.get(*name));
            let is_like = |name: &String| fields::are_all_that_is_new(&ours.text(name), name, released);
            are_tested(&its) && ours.0.keys().eq(its.0.keys()) && changed.all(is_like)
        };
        if !are_tested(&ours) && !earlier.iter().any(has_only_gained_fields) {
            return Err(format!("the headers are not those of NCCL {version}"));
        }
        Ok(Self { unchanged_sources: tested.unchanged_sources(users), tested })
    }

    pub fn check_flags(&self, step: &Step, macros: &Words) -> Result<(), String> {
        let folders = step.include_folders();
        let from_root =
            Vec::from_iter(folders.iter().map(|it| from_root(it, &step.folder).unwrap_or_default()));
        if !self.tested.sources.values().any(|kind| kind.includes.iter().eq(&from_root)) {
            return Err("the build files search other folders for headers than the release's do".into());
        }
        let others = step.flags().filter(|flag| !flag.starts_with("-I") && !folders.contains(flag));
        flag_that_changes_text(others, macros).map_or(Ok(()), |it| Err(format!("the build files pass {it}")))
    }

    /// The build files make headers too: nccl.h, the commit's name, and copies.
    pub fn check_made_headers(Graph { files, .. }: &Graph) -> Result<(), String> {
        let sources =
            BTreeSet::from_iter(files.after("source/").map(|(name, it)| (name.after_last('/'), it)));
        let is_own = |name: &&String| match name.as_str() {
            "build/include/nccl.h" => {
                let (template, made) = (files.text("source/src/nccl.h.in"), files.text(name));
                let is_filled_in = |(old, new): (&str, &str)| old == new || old.contains("${nccl:");
                template.lines().count() != made.lines().count()
                    || !template.lines().zip(made.lines()).all(is_filled_in)
            }
            "build/obj/include/nccl_git_version.h" => false,
            _ => !sources.contains(&(name.after_last('/'), &files.0[*name])),
        };
        let mut made =
            files.0.keys().filter(|name| name.starts_with_any(&["build/include/", "build/obj/include/"]));
        made.find(is_own).map_or(Ok(()), |name| Err(format!("the build files make their own {name}")))
    }
}
