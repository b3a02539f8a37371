//! Adds our fixes and the guard to the user's source.

use std::collections::BTreeMap;

use super::{guard, marks};
use crate::{
    files,
    model::{
        account::{FixRecord, Pass},
        recipe::{BuildSystem, PatchRecord, Recipe},
    },
    source::{
        fixes::{Fix, Outcome},
        tree::Tree,
    },
};

/// The fixes through which NCCL asks the guard, and the passes that rest on them.
const STEERING: [(&str, Pass); 2] = [("0001-", Pass::SelectAlgorithms), ("0009-", Pass::SelectSymmetric)];

/// How much of ours the source gets. Each level but the first says why.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Level {
    #[default]
    Everything,
    /// All but the fixes that only save time.
    NoOptionalFixes(String),
    /// The entry guard, and the fixes that a toolchain needs or that correct results.
    Essentials(String),
    /// Only the fixes that this toolchain needs.
    Unguarded(String),
}

pub(crate) struct Amended {
    pub tree: Tree,
    pub fixes: Vec<FixRecord>,
    pub applied: Vec<PatchRecord>,
    /// For each hook that the guard needs, the files that have it. Or why there is no guard.
    pub hooked: Result<Vec<Vec<String>>, String>,
    /// The passes that this source rules out, and why.
    pub barred: BTreeMap<Pass, String>,
    /// A line for each thing of ours that this build should have, and lacks.
    pub missing: Vec<String>,
}

fn is_needed(fix: &Fix, recipe: &Recipe) -> bool {
    fix.is_for_cmake()
        || fix.needed_for().is_some_and(|need| match need.strip_prefix("CUDA ") {
            Some(version) => recipe.cuda_version.starts_with(&format!("{version}.")),
            None => {
                need == "right results"
                    || recipe.host_compiler.starts_with(need)
                    || recipe.options.contains_key(need)
            }
        })
}

/// These weak stand-ins for CUDA's functions can win over the static runtime, which always matches here.
fn empty_runtime_stubs(tree: &mut Tree) {
    for name in tree.sources_with("cudaErrorStubLibrary") {
        if tree.text(&name).contains("weak") && !tree.text(&name).contains("#include") {
            tree.set(&name, "");
        }
    }
}

/// The guard switches LL128 off in the communicator's table of bandwidths, and else has to refuse.
fn refusal_of_older_ptx(tree: &Tree, recipe: &Recipe) -> Option<String> {
    let is_older = |code: &&str| code.parse().is_ok_and(|number: u32| number < 90);
    let older = recipe
        .gencode
        .iter()
        .filter_map(|value| Some(value.split_once("code=compute_")?.1))
        .find(is_older)?;
    let has_table =
        |bytes: &[u8]| files::contains(bytes, "startMagic") && files::contains(bytes, "bandwidths[");
    (!tree.0.values().any(|bytes| has_table(bytes))).then(|| {
        format!(
            "a GPU of sm_90 or later that runs the PTX for compute_{older} will refuse every call, since LL128 \
             cannot be switched off in this source; add its architecture to NCCL_SRC_ARCHS"
        )
    })
}

impl Amended {
    pub fn new(users: &Tree, recipe: &Recipe, level: &Level) -> Self {
        let (fixes, applied, barred, missing) = Default::default();
        let mut amended = Self {
            tree: users.clone(),
            fixes,
            applied,
            hooked: Err("--stock was given".into()),
            barred,
            missing,
        };
        if recipe.stock {
            return amended;
        }
        let hooked = match level {
            Level::Unguarded(why) => Err(why.clone()),
            _ => guard::add_hooks(&mut users.clone(), false).map(drop),
        };
        for fix in Fix::all().filter(|fix| !fix.is_for_cmake() || recipe.build_system == BuildSystem::CMake) {
            let steered =
                STEERING.iter().find(|(start, _)| fix.name.starts_with(start)).map(|(_, pass)| *pass);
            let why_not = match level {
                _ if steered.is_some() && hooked.is_err() => hooked.as_ref().err(),
                Level::NoOptionalFixes(why) if fix.is_optional() => Some(why),
                Level::Essentials(why) | Level::Unguarded(why) if !is_needed(&fix, recipe) => Some(why),
                _ => None,
            };
            let outcome = if why_not.is_some() { Outcome::NotFound } else { fix.apply(&mut amended.tree) };
            amended.note(&fix, outcome, recipe);
            if let Some(pass) = steered.filter(|_| ![Outcome::Applied, Outcome::Present].contains(&outcome)) {
                let why =
                    why_not.cloned().unwrap_or(format!("our fix {} found no place in this source", fix.name));
                amended.barred.insert(pass, why);
            }
        }
        if let Level::NoOptionalFixes(why) = level {
            amended.missing.push(format!("building without our fixes that save time, since {why}"));
        }
        let steers = !amended.barred.contains_key(&Pass::SelectAlgorithms);
        amended.hooked = hooked.and_then(|()| guard::add_hooks(&mut amended.tree, steers));
        amended.barred.extend(amended.hooked.clone().err().map(|why| (Pass::Select, why)));
        guard::add_steering_header(&mut amended.tree, amended.hooked.is_ok(), steers);
        empty_runtime_stubs(&mut amended.tree);
        marks::label_sources(&mut amended.tree, recipe);
        amended.missing.extend(refusal_of_older_ptx(users, recipe).filter(|_| amended.hooked.is_ok()));
        amended
    }

    fn note(&mut self, fix: &Fix, outcome: Outcome, recipe: &Recipe) {
        let word = match outcome {
            Outcome::Applied => "applied",
            Outcome::Present | Outcome::NoFault => "not needed",
            Outcome::NotFound => "not found",
        };
        self.fixes.push(FixRecord { name: fix.name.into(), outcome: word.into() });
        self.applied.extend((outcome == Outcome::Applied).then(|| fix.patch().record()));
        if let Some(need) =
            fix.needed_for().filter(|_| outcome == Outcome::NotFound && is_needed(fix, recipe))
        {
            self.missing.push(format!(
                "our fix {} found no place in this source, and is needed for {need}",
                fix.name
            ));
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::{
        compile::passes::tests::vendored_source,
        model::release::TestedRelease,
        source::{makefiles::is_makefile, patch::Style, tokens},
    };

    fn code(tree: &Tree, name: &str) -> Vec<String> {
        let all = tokens::of(&tree.0[name]);
        let lines = tokens::lines(&all).filter(|line| line.get(1).is_none_or(|word| word.text != "line"));
        lines.flatten().map(|token| token.text.to_owned()).collect()
    }

    #[test]
    fn on_the_release_each_fix_goes_where_its_patch_says_and_only_once() {
        let (mut by_tokens, mut by_lines) = (vendored_source(), vendored_source());
        for fix in Fix::all() {
            fix.patch().apply(&mut by_lines, Style::Exact).unwrap();
            assert_eq!(fix.apply(&mut by_tokens), Outcome::Applied, "{}", fix.name);
            assert_eq!(fix.apply(&mut by_lines), Outcome::Present, "{}", fix.name);
        }
        for name in by_lines.0.keys().filter(|name| by_lines.0[*name] != by_tokens.0[*name]) {
            assert_eq!(code(&by_tokens, name), code(&by_lines, name), "{name}");
        }
    }

    #[test]
    fn a_users_change_wins_over_an_optional_fix_and_a_needed_one_is_named() {
        let mut tree = vendored_source();
        for (name, old, new) in [
            ("src/device/prims_simple.h", "unroll\n          // Loop over peers", "unroll 8\n"),
            (
                "src/transport/net_ib/init.cc",
                "if (portAttr.active_speed_ex)",
                "if (portAttr.active_speed_ex > 0)",
            ),
            ("src/sym_kernels.cc", "comm->nvlsResources->nHeads));", "4));"),
        ] {
            tree.set(name, &tree.text(name).replace(old, new));
        }
        let recipe = Recipe {
            options: [("RDMA_CORE".into(), "1".into())].into(),
            cuda_version: "12.0.140".into(),
            ..Recipe::default()
        };
        let amended = Amended::new(&tree, &recipe, &Level::Everything);
        let unapplied = amended
            .fixes
            .iter()
            .filter(|fix| fix.outcome != "applied")
            .map(|fix| (&fix.name[..4], &*fix.outcome));
        assert_eq!(
            unapplied.collect::<Vec<_>>(),
            [("0003", "not needed"), ("0005", "not found"), ("0006", "not found")]
        );
        assert!(matches!(&amended.missing[..], [only] if only.ends_with("needed for RDMA_CORE")));
        assert!(!amended.tree.text("src/device/primitives.h").contains("NCCL_SRC"));
    }

    #[test]
    fn a_pragma_that_is_spelled_as_a_macro_is_found_and_a_fault_that_is_gone_needs_no_fix() {
        let mut tree = vendored_source();
        let name = "src/device/prims_simple.h";
        tree.set(name, &tree.text(name).replace("#pragma unroll\n", "UNROLLED\n"));
        tree.set("src/device/unroll.h", "#define UNROLLED _Pragma(\"unroll\")");
        tree.0.retain(|_, bytes| !files::contains(bytes, "hasSeen"));
        let outcome =
            |start| Fix::all().find(|fix| fix.name.starts_with(start)).unwrap().apply(&mut tree.clone());
        assert_eq!(["0005", "0002"].map(outcome), [Outcome::Applied, Outcome::NoFault]);
    }

    #[test]
    fn older_ptx_that_would_be_refused_at_run_time_is_named_now() {
        let (mut tree, recipe) = (
            vendored_source(),
            Recipe { gencode: vec!["arch=compute_80,code=compute_80".into()], ..Recipe::default() },
        );
        assert_eq!(Amended::new(&tree, &recipe, &Level::Everything).missing, [""; 0]);
        tree.set("src/include/comm.h", &tree.text("src/include/comm.h").replace("bandwidths[", "rates["));
        assert!(
            Amended::new(&tree, &recipe, &Level::Everything).missing[0].contains("will refuse every call")
        );
    }

    #[test]
    fn the_list_of_files_is_that_of_the_release() {
        let (tree, known) = (vendored_source(), TestedRelease::of("2.29.7").unwrap().known_files());
        for (name, digest) in &known {
            assert_eq!(*digest, TestedRelease::digest(&tree.0[*name]), "{name}");
        }
        let is_compiled = |name: &str| name.starts_with("src/") && name.ends_with(".cc");
        for name in tree.0.keys().filter(|name| is_makefile(name) || is_compiled(name)) {
            assert!(known.contains_key(name.as_str()), "{name}");
        }
    }
}
