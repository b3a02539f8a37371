//! The user's compiler and flags. The `cc` crate decides what the variables mean.

use super::reader::{Named, Reader};
use super::{table, table::Setting};
use crate::model::{Flags, Target};
use crate::prelude::*;

const SUBJECT: &str = "C++ compiler";

/// Those that are set of `CXX` and its forms for one target, such as `HOST_CXX`. The most specific comes first.
fn set_forms(reader: &mut Reader<'_>, setting: &Setting, target: &Target) -> Vec<(String, String)> {
    let (name, triple) = (setting.variable, &target.triple);
    let side = if *triple != Target::host().triple { "TARGET" } else { "HOST" };
    let forms = format!("{name}_{triple} {name}_{} {side}_{name} {name}", triple.replace('-', "_"));
    forms.split(' ').filter_map(|form| Some((form.into(), reader.watch(form)?.to_text()))).collect()
}

/// What `cc` makes of these variables and no others.
fn ask_cc(mut variables: BTreeMap<String, String>, target: &Target) -> Result<cc::Tool> {
    let mut build = cc::Build::new();
    // While CXXFLAGS is set, `cc` adds no warning flags of its own.
    variables.entry("CXXFLAGS".into()).or_default();
    build.set_envs_snapshot(variables).cpp(true).target(&target.triple).host(&Target::host().triple);
    build.no_default_flags(true).inherit_rustflags(false);
    build.shell_escaped_flags(true).opt_level(0).debug(false).cargo_metadata(false).cargo_warnings(false);
    // With no folder to write a trial file in, `cc` does not run the compiler. We probe it ourselves.
    let tool = build.out_dir("/dev/null/none").try_get_compiler();
    tool.map_err(|why| error!("CXX and CXXFLAGS cannot be read: {why}"; fix: "correct them"))
}

/// The words of a variable's forms.
fn split(forms: &[(String, String)], setting: &Setting, target: &Target) -> Result<Vec<String>> {
    let mut variables = BTreeMap::new();
    for (name, value) in forms {
        // A shell would take a word that starts with `#` for a comment, and drop the flags after it.
        let value = value.replace('#', "\u{1}");
        bail_if!(shlex::split(&value).is_none(), "{name} has a quote that is not closed"; fix: "close it");
        // `cc` knows the conventions under this one name.
        variables.insert(name.replace(setting.variable, "CXXFLAGS"), value);
    }
    let tool = (!forms.is_empty()).then(|| ask_cc(variables, target)).transpose()?;
    Ok(tool.iter().flat_map(cc::Tool::args).map(|word| word.to_text().replace('\u{1}', "#")).collect())
}

/// Compilers run in the work tree, where a relative path would mean something else.
fn with_absolute_paths(flags: Vec<String>, mut absolute: impl FnMut(&Path) -> PathBuf) -> Vec<String> {
    const OPTIONS: &str = "-isystem -iquote -idirafter -include -imacros --sysroot= -specs= -fplugin= \
        -fprofile-use= -Wl,--version-script= -I -L -B @";
    let mut follows_option = false;
    let resolve = |flag: String| {
        let option = OPTIONS.split(' ').find(|option| flag.starts_with(option));
        let is_input = flag.ends_with_any(&[".a", ".o", ".so"]) && !flag.starts_with('-');
        let start = if follows_option || is_input { Some(0) } else { option.map(str::len) };
        follows_option = option == Some(&flag);
        let (option, path) = flag.split_at(start.unwrap_or(flag.len()));
        let path = (!path.is_empty() && Path::new(path).is_relative()).then(|| absolute(Path::new(path)));
        // One that is not there may be a name that the compiler looks for, as in `-include cstdint`.
        path.filter(|path| path.exists()).map_or(flag.clone(), |path| format!("{option}{}", path.display()))
    };
    flags.into_iter().map(resolve).collect()
}

/// conda puts its host compiler among nvcc's flags, but nvcc must use the one that we chose.
fn without_compiler(mut flags: Vec<String>) -> Vec<String> {
    while let Some(at) = flags.iter().position(|flag| flag.up_to('=').is_among("-ccbin --compiler-bindir")) {
        flags.drain(at..flags.len().min(at + if flags[at].contains('=') { 1 } else { 2 }));
    }
    flags
}

/// Returns the variables that they came from too.
pub(super) fn user_flags(reader: &mut Reader<'_>, target: &Target) -> (Flags, Vec<String>) {
    let mut variables = Vec::new();
    let mut read = |setting: &Setting| {
        let forms = set_forms(reader, setting, target);
        let flags = reader.checked(SUBJECT, split(&forms, setting, target));
        let added = reader.given.flags.get(setting.variable).cloned().unwrap_or_default();
        let added = with_absolute_paths(added, |path| reader.absolute(path));
        variables.extend(forms.into_iter().map(|(name, _)| name));
        variables.extend((!added.is_empty()).then(|| format!("Build::{}", setting.setter)));
        [with_absolute_paths(flags, |path| reader.absolute_from_shell(path)), added].concat()
    };
    let user_cxx = [read(table::CPPFLAGS), read(table::CXXFLAGS)].concat();
    let (user_link, first) = (read(table::LDFLAGS), read(table::CUDAFLAGS));
    let user_nvcc_prepend = without_compiler([first, read(table::NVCC_PREPEND_FLAGS)].concat());
    let user_nvcc_append = without_compiler(read(table::NVCC_APPEND_FLAGS));
    (Flags { user_cxx, user_link, user_nvcc_prepend, user_nvcc_append, ..Flags::default() }, variables)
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
pub(super) fn compiler(reader: &mut Reader<'_>, target: &Target) -> [Option<Named>; 2] {
    let forms = (!reader.is_given(table::CXX)).then(|| set_forms(reader, table::CXX, target));
    let Some((variable, value)) = forms.into_iter().flatten().next() else {
        return [reader.program(table::CXX), None];
    };
    let paths = ask_cc([(variable.clone(), value.clone())].into(), target).and_then(|tool| {
        let command = tool.to_command();
        let wrapper = Some(PathBuf::from(command.get_program())).filter(|program| program != tool.path());
        bail_if!(command.get_args().len() > usize::from(wrapper.is_some()),
            "{variable} is `{value}`, but nvcc takes a compiler without arguments";
            fix: "move flags to CXXFLAGS, and a wrapper to NCCL_SRC_LAUNCHER");
        Ok([Some(tool.path().to_owned()), wrapper])
    });
    reader.checked(SUBJECT, paths).map(|path| {
        let path = path?;
        let value = if path.iter().count() == 1 { path } else { reader.absolute_from_shell(&path) };
        Some(Named { variable: variable.clone(), value })
    })
}
