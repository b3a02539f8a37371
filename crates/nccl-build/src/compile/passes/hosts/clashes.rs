//! Decides whether a source means the same when other code comes before it in its unit.
//!
//! It errs on the side of no. A clash that it misses and that a compiler rejects only costs time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    compile::passes::includes::Includes,
    source::outline::{Declared, Macro, Outline, Shape},
};

/// NCCL defines the first two as nothing where CUDA has not, and to g++ CUDA's mean nothing too. The third
/// only keeps the standard library's templates out of the exports.
const HARMLESS_MACROS: [&str; 3] = ["__host__", "__device__", "_GLIBCXX_VISIBILITY"];

/// What follows this word in the listing was asked by us.
pub(super) const OWN_QUESTIONS: &str = "ncclSrcOwnQuestions";

/// The macros that the system's and the toolkit's headers ask about, as `-dU` lists them.
#[derive(Default)]
pub(super) struct Asked {
    defined: BTreeSet<String>,
    undefined: BTreeSet<String>,
}

impl Asked {
    pub fn parse(listing: &str) -> Self {
        let names = |listing: &str, verb: &str| {
            let name = |line: &str| Some(line.strip_prefix(verb)?.split([' ', '(']).next()?.to_owned());
            listing.lines().filter_map(name).collect()
        };
        Self {
            defined: names(listing, "#define "),
            undefined: names(listing.split(OWN_QUESTIONS).next().unwrap_or_default(), "#undef "),
        }
    }
}

/// A source, or a header that is to be precompiled, with all that it includes.
pub(super) struct Reach {
    /// In the order in which they are opened.
    pub files: Vec<usize>,
    /// Those that no `#if` of the first file can keep out.
    pub certain: Vec<usize>,
    pub is_source: bool,
}

/// Something that a file brings to the code after it.
struct Gift {
    file: usize,
    /// The files that would notice.
    noticed_by: Vec<usize>,
    /// The files that declare just the same, after which it changes nothing.
    twins: Vec<usize>,
    /// If it is in a namespace, the files that lead there. Code that has none of them cannot see it.
    gates: Option<Vec<usize>>,
}

/// What a `Reach` can share a unit with.
pub(super) struct Limits {
    files: Vec<usize>,
    is_source: bool,
    /// By file: whether it must not be in the same unit, unless through this reach itself.
    is_hurt_by: Vec<bool>,
    /// For each header whose text depends on macros from before it, those macros.
    settings: BTreeMap<usize, Vec<Shape>>,
    /// Why it shares a unit with nothing.
    pub alone: Option<String>,
}

impl Limits {
    /// Whether `later` can follow this in a unit.
    pub fn agrees_with(&self, later: &Self) -> bool {
        let is_same = |(header, own)| later.settings.get(header).is_none_or(|others| own == others);
        self.alone.is_none()
            && later.alone.is_none()
            && self.files.iter().all(|&file| !later.is_hurt_by[file])
            // Templates are instantiated at the end of a unit, where they see what a later source declares.
            && !(self.is_source && self.is_hurt_by[later.files[0]])
            && self.settings.iter().all(is_same)
    }
}

pub(super) struct Clashes<'i, 'a> {
    includes: &'i Includes<'a>,
    asked: &'i Asked,
    gifts: Vec<Gift>,
    /// A header, a file that it does not include, and a macro of that file which the header depends on.
    dependencies: Vec<(usize, usize, Shape)>,
    /// A header with a variable of which each unit has its own, and the files that use it.
    state: Vec<(usize, Vec<usize>)>,
}

impl<'i, 'a> Clashes<'i, 'a> {
    /// `below` has, for each file, all that it includes.
    pub fn new(
        includes: &'i Includes<'a>,
        asked: &'i Asked,
        sources: &BTreeSet<usize>,
        below: &[Vec<usize>],
    ) -> Self {
        let outlines = || includes.files.iter().map(|file| &file.outline).enumerate();
        let index = |names: for<'o> fn(&'o Outline<'a>) -> &'o [&'a str]| {
            let mut files: HashMap<_, Vec<_>> = HashMap::new();
            for (file, outline) in outlines() {
                names(outline).iter().for_each(|name| files.entry(*name).or_default().push(file));
            }
            files
        };
        let (mentions, callers) = (index(|outline| &outline.words), index(|outline| &outline.reached));
        let macro_callers = index(|outline| &outline.reached_by_macros);
        let (mut declared, mut macros) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (file, outline) in outlines() {
            for each in &outline.declared {
                declared.entry(each.name).or_default().push((file, each));
            }
            outline.macros.iter().for_each(|each| macros.entry(each.name).or_default().push((file, each)));
        }
        // One that is defined only once, and undefined again whatever the conditions are, reaches no other file.
        let is_private = |all: &[(usize, &Macro<'_>)]| {
            matches!(all, [(file, set), (other, unset)]
                if (file, set.stretch, set.shape.is_some(), unset.shape) == (other, unset.stretch, true, None))
        };
        macros.retain(|name, all| !HARMLESS_MACROS.contains(name) && !is_private(all));
        let mut clashes =
            Self { includes, asked, gifts: Vec::new(), dependencies: Vec::new(), state: Vec::new() };
        let mut give = |file: usize, noticed_by: Vec<usize>, twins: Vec<usize>, gates| {
            if noticed_by.iter().any(|&other| other != file) {
                clashes.gifts.push(Gift { file, noticed_by, twins, gates });
            }
        };
        // A call that names no namespace still searches those of its arguments' types.
        let mut spreaders = HashMap::<_, Vec<_>>::new();
        for (file, outline) in outlines() {
            for &(namespace, member) in &outline.qualified {
                let all = declared.get(member).into_iter().flatten().map(|(_, each)| each);
                let mut inside = all.filter(|each| each.namespace == Some(namespace)).peekable();
                if inside.peek().is_none() || inside.any(|each| !each.is_plain) {
                    spreaders.entry(namespace).or_default().push(file);
                }
            }
        }
        for (name, all) in &declared {
            for &(file, &Declared { shape, namespace, .. }) in all {
                // What it includes itself has been read before, and never sees it.
                let others =
                    all.iter().map(|each| each.0).chain(callers.get(name).into_iter().flatten().copied());
                let mut others: Vec<_> = others.filter(|other| !below[file].contains(other)).collect();
                let is_twin = |(other, each): &&(usize, &Declared<'_>)| {
                    shape.is_some() && (each.shape, each.namespace) == (shape, namespace) && *other != file
                };
                let twins: Vec<_> = all.iter().filter(is_twin).map(|each| each.0).collect();
                if let Some(namespace) = namespace {
                    let gates = spreaders.get(namespace).cloned().unwrap_or_default();
                    give(file, others.clone(), twins.clone(), Some(gates));
                    others.retain(|other| mentions[namespace].contains(other));
                }
                others.extend(macro_callers.get(name).into_iter().flatten());
                give(file, others, twins, namespace.map(|name| mentions[name].clone()));
            }
        }
        for (name, all) in &macros {
            let mentions = mentions.get(name).cloned().unwrap_or_default();
            for &(file, &Macro { shape, is_early, .. }) in all {
                // A source's macros end with it, since the unit pushes and pops them.
                let is_source = sources.contains(&file);
                let depends = |&&header: &&usize| match is_source {
                    _ if header == file || sources.contains(&header) => false,
                    true => is_early,
                    false => {
                        includes.files[header].outline.tested.binary_search(name).is_ok()
                            && !below[header].contains(&file)
                    }
                };
                clashes
                    .dependencies
                    .extend(mentions.iter().filter(depends).map(|&header| (header, file, shape)));
                if !is_source {
                    let twins = all
                        .iter()
                        .filter(|each| each.1.shape == shape && each.0 != file && !sources.contains(&each.0));
                    give(file, mentions.clone(), twins.map(|each| each.0).collect(), None);
                }
            }
        }
        for (file, outline) in outlines().filter(|(file, _)| !sources.contains(file)) {
            for (name, is_used_here) in &outline.state {
                let users = mentions[name].iter().copied().filter(|&user| user != file || *is_used_here);
                clashes.state.push((file, users.collect()));
            }
        }
        clashes
    }

    fn why_alone(&self, reach: &Reach) -> Option<String> {
        let first = &self.includes.files[reach.files[0]].outline;
        reach.files.iter().find_map(|&place| {
            let (file, is_source) = (&self.includes.files[place], reach.is_source && place == reach.files[0]);
            let macros = file.outline.macros.iter().filter(|each| !HARMLESS_MACROS.contains(&each.name));
            let is_asked = |each: &&Macro<'_>| {
                let (is_defined, was_undefined) =
                    (self.asked.defined.contains(each.name), self.asked.undefined.contains(each.name));
                // Such as PATH_MAX, for a system that lacks it. This one has it.
                let is_fallback =
                    is_defined && !each.name.starts_with('_') && file.outline.tested.contains(&each.name);
                (each.is_early || !is_source)
                    && if each.shape.is_some() { was_undefined && !is_fallback } else { is_defined }
            };
            // Popping the source's macro would take the header's with it.
            let is_also_the_sources =
                |name: &str| reach.is_source && !is_source && first.macros.iter().any(|own| own.name == name);
            let name = file.path.trim_start_matches("source/");
            match (macros.clone().find(is_asked), macros.clone().find(|each| is_also_the_sources(each.name)))
            {
                _ if file.outline.leaks => Some(format!("{name} has a directive that outlasts it")),
                (Some(each), _) => Some(format!("{name} sets {}, which outside headers read", each.name)),
                (_, Some(each)) => Some(format!("{name} and a source both define {}", each.name)),
                _ => None,
            }
        })
    }

    pub fn limits(&self, reach: &Reach) -> Limits {
        let count = self.includes.files.len();
        let (mut order, mut is_certain, mut is_hurt_by) =
            (vec![usize::MAX; count], vec![false; count], vec![false; count]);
        reach.files.iter().enumerate().for_each(|(place, &file)| order[file] = place);
        reach.certain.iter().for_each(|&file| is_certain[file] = true);
        let has_any =
            |files: &[usize], but: usize| files.iter().any(|&file| file != but && order[file] != usize::MAX);
        for gift in &self.gifts {
            if !is_certain[gift.file] && !is_hurt_by[gift.file] {
                is_hurt_by[gift.file] = has_any(&gift.noticed_by, gift.file)
                    && !has_any(&gift.twins, gift.file)
                    && gift.gates.iter().all(|gates| has_any(gates, usize::MAX));
            }
        }
        let mut limits = Limits {
            files: reach.files.clone(),
            is_source: reach.is_source,
            is_hurt_by,
            settings: BTreeMap::new(),
            alone: self.why_alone(reach),
        };
        for &(header, file, shape) in
            self.dependencies.iter().filter(|(header, ..)| order[*header] != usize::MAX)
        {
            limits.settings.entry(header).or_default().extend((order[file] < order[header]).then_some(shape));
        }
        // Two users would share one variable. The setting of each is its own source, and so they differ.
        for (header, _) in self.state.iter().filter(|(header, users)| {
            reach.is_source && order[*header] != usize::MAX && has_any(users, usize::MAX)
        }) {
            limits.settings.insert(count + header, vec![Some(reach.files[0] as u64)]);
        }
        limits
    }
}
