//! The user's compiler and flags. The `cc` crate decides what the variables mean.

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, ffi::OsString};

use super::reader::{Named, Reader};
use super::table::{self, Setting};
use crate::error::{Error, Result};
use crate::model::Target;

const SUBJECT: &str = "C++ compiler";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UserFlags {
    /// CPPFLAGS, then CXXFLAGS.
    pub cxx: Vec<String>,
    pub link: Vec<String>,
    pub nvcc_prepend: Vec<String>,
    pub nvcc_append: Vec<String>,
    /// The variables that these came from.
    pub variables: Vec<String>,
}

impl UserFlags {
    pub fn nvcc(&self) -> impl Iterator<Item = &String> {
        self.nvcc_prepend.iter().chain(&self.nvcc_append)
    }
}

/// `CXX` and its forms for one target, such as `HOST_CXX`, with the most specific first.
fn forms(name: &str, target: &Target) -> [String; 4] {
    let side = if target.triple != Target::host().triple { "TARGET" } else { "HOST" };
    let triple = &target.triple;
    [
        format!("{name}_{triple}"),
        format!("{name}_{}", triple.replace('-', "_")),
        format!("{side}_{name}"),
        name.into(),
    ]
}

/// The forms that are set, with their values.
fn set_forms(reader: &mut Reader<'_>, setting: &Setting, target: &Target) -> Vec<(String, String)> {
    let value = |name: String| Some((reader.watch(&name)?.to_string_lossy().into_owned(), name));
    forms(setting.variable, target).into_iter().filter_map(value).map(|(value, name)| (name, value)).collect()
}

/// What `cc` makes of these variables and no others.
fn ask_cc(variables: impl Iterator<Item = (String, String)>, target: &Target) -> Result<cc::Tool> {
    let mut build = cc::Build::new();
    // While CXXFLAGS is set, `cc` adds no warning flags of its own.
    let mut variables: BTreeMap<_, _> = variables.collect();
    variables.entry("CXXFLAGS".into()).or_default();
    build.set_envs_snapshot(variables).cpp(true).target(&target.triple).host(&Target::host().triple);
    build.no_default_flags(true).inherit_rustflags(false);
    build.shell_escaped_flags(true).opt_level(0).debug(false).cargo_metadata(false).cargo_warnings(false);
    // With no folder to write a trial file in, `cc` does not run the compiler. We probe it ourselves.
    build.out_dir("/dev/null/none").try_get_compiler().map_err(|error| {
        Error::new(format!("the compiler's variables cannot be read: {error}"), "correct CXX and CXXFLAGS")
    })
}

/// A shell would take a word that starts with `#` for a comment, and drop the flags after it.
fn without_comments(variable: &str, value: &str) -> Result<String> {
    let text = value.replace('#', "\u{1}");
    let unclosed = || Error::new(format!("{variable} has a quote that is not closed"), "close it");
    shlex::split(&text).map(|_| text).ok_or_else(unclosed)
}

fn read_flags(
    reader: &mut Reader<'_>,
    setting: &Setting,
    target: &Target,
    used: &mut Vec<String>,
) -> Vec<String> {
    let set = set_forms(reader, setting, target);
    used.extend(set.iter().map(|(name, _)| name.clone()));
    // `cc` knows the conventions under this one name.
    let renamed = |(name, value): &(String, String)| {
        Ok((name.replace(setting.variable, "CXXFLAGS"), without_comments(name, value)?))
    };
    let words = set.iter().map(renamed).collect::<Result<Vec<_>>>().and_then(|set| match set.is_empty() {
        true => Ok(Vec::new()),
        false => Ok(ask_cc(set.into_iter(), target)?.args().to_vec()),
    });
    let words: Vec<OsString> = reader.checked(SUBJECT, words);
    let flags = words.iter().map(|word| word.to_string_lossy().replace('\u{1}', "#")).collect();
    with_absolute_paths(flags, |path| reader.absolute_from_shell(path))
}

/// Compilers run in the work tree, where a relative path would mean something else.
pub(super) fn with_absolute_paths(
    flags: Vec<String>,
    mut absolute: impl FnMut(&Path) -> PathBuf,
) -> Vec<String> {
    const OPTIONS: [&str; 14] = [
        "-isystem",
        "-iquote",
        "-idirafter",
        "-include",
        "-imacros",
        "--sysroot=",
        "-specs=",
        "-fplugin=",
        "-fprofile-use=",
        "-Wl,--version-script=",
        "-I",
        "-L",
        "-B",
        "@",
    ];
    let mut follows_option = false;
    let resolve = |flag: String| {
        let option = OPTIONS.into_iter().find(|option| flag.starts_with(option));
        let is_input = [".a", ".o", ".so"].iter().any(|end| flag.ends_with(end)) && !flag.starts_with('-');
        let start = if follows_option || is_input { Some(0) } else { option.map(str::len) };
        follows_option = option == Some(&flag);
        let Some((option, path)) = start.map(|start| flag.split_at(start)) else { return flag };
        if path.is_empty() || Path::new(path).is_absolute() {
            return flag;
        }
        // One that is not there may be a name that the compiler looks for, as in `-include cstdint`.
        let path = absolute(Path::new(path));
        if path.exists() { format!("{option}{}", path.display()) } else { flag }
    };
    flags.into_iter().map(resolve).collect()
}

pub(super) fn user_flags(reader: &mut Reader<'_>, target: &Target) -> UserFlags {
    let mut variables = Vec::new();
    let mut read = |setting| read_flags(reader, setting, target, &mut variables);
    // conda puts its host compiler here, but nvcc must use the one that we chose.
    let without_compiler = |flags: Vec<String>| {
        let (mut flags, mut kept) = (flags.into_iter(), Vec::new());
        while let Some(flag) = flags.next() {
            match flag.split_once('=').map_or((&*flag, false), |(option, _)| (option, true)) {
                ("-ccbin" | "--compiler-bindir", has_value) => drop((!has_value).then(|| flags.next())),
                _ => kept.push(flag),
            }
        }
        kept
    };
    UserFlags {
        cxx: [read(table::CPPFLAGS), read(table::CXXFLAGS)].concat(),
        link: read(table::LDFLAGS),
        nvcc_prepend: without_compiler([read(table::CUDAFLAGS), read(table::NVCC_PREPEND_FLAGS)].concat()),
        nvcc_append: without_compiler(read(table::NVCC_APPEND_FLAGS)),
        variables,
    }
}

/// The compiler that was named for nvcc alone.
pub(super) fn nvccs_compiler(reader: &mut Reader<'_>, target: &Target) -> Option<Named> {
    let named = reader.program(table::CMAKE_CCBIN).or_else(|| reader.program(table::CCBIN));
    let mut named = named.filter(|_| !target.is_cross())?;
    // nvcc also takes the compiler's folder.
    if named.value.is_dir() {
        named.value.push("g++");
    }
    Some(named)
}

/// The compiler that was named, and a compiler cache that stands before it.
pub(super) fn compiler(reader: &mut Reader<'_>, target: &Target) -> (Option<Named>, Option<Named>) {
    if reader.is_given(table::CXX) {
        return (reader.program(table::CXX), None);
    }
    let Some((variable, value)) = set_forms(reader, table::CXX, target).into_iter().next() else {
        return (None, None);
    };
    let tool = ask_cc([(variable.clone(), value.clone())].into_iter(), target).and_then(|tool| {
        let has_wrapper = tool.to_command().get_program() != tool.path();
        if tool.to_command().get_args().len() > usize::from(has_wrapper) {
            let cause = format!("{variable} is `{value}`, but nvcc takes a compiler without arguments");
            return Err(Error::new(cause, "move flags to CXXFLAGS, and a wrapper to NCCL_SRC_LAUNCHER"));
        }
        let wrapper = has_wrapper.then(|| PathBuf::from(tool.to_command().get_program()));
        Ok((Some(tool.path().to_owned()), wrapper))
    });
    let (compiler, wrapper) = reader.checked(SUBJECT, tool);
    let mut named = |path: PathBuf| {
        let value = if path.components().count() == 1 { path } else { reader.absolute_from_shell(&path) };
        Named { variable: variable.clone(), value }
    };
    (compiler.map(&mut named), wrapper.map(named))
}
