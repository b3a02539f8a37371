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
pub(crate) fn flag_that_changes_text<'a>(flags: &[&'a str], macros: &Words) -> Option<&'a str> {
    let harmless = ["-O", "-g", "-W", "-f", "-m", "-std=", "-pipe", "-pthread", "-l", "-L"];
    flags.iter().copied().find(|flag| match flag.strip_prefix("-D") {
        Some(definition) => !macros.has(definition.up_to('=')),
        None => flag.starts_with("-Wp,") || !flag.is_among("-c -o") && !flag.starts_with_any(&harmless),
    })
}

impl Pinned {
    /// `users` has the user's patches, and none of our changes.
    pub fn new(users: &Tree, earlier: &[&Tree], version: &str) -> OrWhy<Self> {
        let tested = TestedRelease::of(version).ok_or(format!("no units were tested for NCCL {version}"))?;
        let are_tested = |headers: &Tree| headers.sha256() == tested.units().headers_sha256;
        let ours = tested.headers(users);
        let has_only_gained_fields = |released: &&Tree| {
            let its = tested.headers(released);
            let mut changed = ours.0.keys().filter(|name| ours.0.get(*name) != its.0.get(*name));
            let is_like = |name: &String| fields::are_all_that_is_new(&ours.text(name), name, released);
            are_tested(&its) && ours.0.keys().eq(its.0.keys()) && changed.all(is_like)
        };
        let are_alike = are_tested(&ours) || earlier.iter().any(has_only_gained_fields);
        decline_if!(!are_alike, "the headers are not those of NCCL {version}");
        Ok(Self { unchanged_sources: tested.unchanged_sources(users), tested })
    }

    pub fn check_flags(&self, step: &Step, macros: &Words) -> OrWhy {
        let folders = step.include_folders();
        let from_root = || folders.iter().map(|folder| from_root(folder, &step.folder).unwrap_or_default());
        let is_usual = self.tested.sources.values().any(|kind| kind.includes.iter().eq(from_root()));
        decline_if!(!is_usual, "the build files search other folders for headers than the release's do");
        let others = step.flags().filter(|flag| !flag.starts_with("-I") && !folders.contains(flag));
        let flag = flag_that_changes_text(&Vec::from_iter(others), macros);
        flag.map_or(Ok(()), |flag| Err(format!("the build files pass {flag}")))
    }

    /// The build files make headers too: nccl.h, the commit's name, and copies.
    pub fn check_made_headers(Graph { files, .. }: &Graph) -> OrWhy {
        let sources: BTreeSet<_> =
            files.after("source/").map(|(name, text)| (name.after_last('/'), text)).collect();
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
        let is_made = |name: &&String| name.starts_with_any(&["build/include/", "build/obj/include/"]);
        let own = files.0.keys().filter(is_made).find(is_own);
        own.map_or(Ok(()), |name| Err(format!("the build files make their own {name}")))
    }
}
