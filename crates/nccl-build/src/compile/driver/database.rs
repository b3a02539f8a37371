//! A compilation database for editors, which names the user's own files and none in the work tree.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};

use crate::compile::graph::{Role, Step, relative};
use crate::error::{Error, Result};
use crate::{compile::workspace::Commands, files};

/// A cached build serves any copy of its source, and any prefix.
const SOURCE: &str = "@SOURCE@";
const PREFIX: &str = "@PREFIX@";

/// Where the user finds a file or folder that a compiler used. `None` for the tree's own.
fn users_path(path: &Path, root: &Path) -> Option<String> {
    let below =
        |folder: &str, name: &str| Some(Path::new(name).join(path.strip_prefix(root.join(folder)).ok()?));
    let real = || Some(path.canonicalize().unwrap_or(path.to_owned())).filter(|real| !real.starts_with(root));
    let found =
        below("source", SOURCE).or(below("build/include", &format!("{PREFIX}/include"))).or_else(real)?;
    Some(found.to_string_lossy().trim_end_matches('/').to_owned())
}

/// The flags that decide how a file is parsed.
fn flags_of(step: &Step, commands: &Commands) -> Vec<String> {
    let (root, is_nvcc, all) = (&commands.root, step.role == Role::Device, commands.of(step));
    let mut flags = Vec::from_iter(is_nvcc.then(|| "-xcuda".to_owned()));
    let mut arguments = all.iter().skip(1);
    while let Some(argument) = arguments.next() {
        let is_source = *argument == relative(step.source().unwrap_or_default(), &step.folder);
        if let Some(option) = ["-isystem", "-I"].into_iter().find(|option| argument.starts_with(option)) {
            let attached = argument[option.len()..].trim_start_matches('=');
            let folder =
                if attached.is_empty() { arguments.next().map_or("", String::as_str) } else { attached };
            let folder = users_path(&files::normalise(&root.join(&step.folder).join(folder)), root);
            flags.extend(folder.map(|folder| format!("{option}{folder}")));
        } else if argument == "-o" {
            arguments.next();
        } else if is_nvcc {
            let is_read = ["-D", "-U", "-std"].iter().any(|start| argument.starts_with(start));
            flags.extend(is_read.then(|| argument.clone()));
        } else if !is_source && argument != "-c" && !argument.contains("-prefix-map=") {
            flags.push(argument.clone());
        }
    }
    flags
}

pub(super) fn with_placeholders(steps: &[Step], commands: &Commands) -> String {
    let (mut entries, root, cxx) = (BTreeMap::new(), &commands.root, &commands.cxx);
    for step in steps {
        let source = step.source().and_then(|source| users_path(&root.join(source), root));
        if let Some(file) = source.filter(|file| file.starts_with(SOURCE)) {
            let flags = flags_of(step, commands);
            let arguments =
                [&[cxx.to_string_lossy().into_owned()], &flags[..], &["-c".into(), file.clone()]].concat();
            entries
                .entry(file.clone())
                .or_insert(json!({ "directory": SOURCE, "file": file, "arguments": arguments }));
        }
    }
    format!("{:#}\n", Value::from_iter(entries.into_values()))
}

pub(crate) fn write(with_placeholders: &str, source: &Path, prefix: &Path, path: &Path) -> Result<()> {
    let in_json = |folder: &Path| {
        let not_text = || {
            let cause = format!("a compilation database cannot name {}", folder.display());
            Error::new(cause, "use a folder whose path is UTF-8")
        };
        let quoted = json!(files::normalise(folder).to_str().ok_or_else(not_text)?).to_string();
        Ok::<_, Error>(quoted[1..quoted.len() - 1].to_owned())
    };
    let text = with_placeholders.replace(SOURCE, &in_json(source)?).replace(PREFIX, &in_json(prefix)?);
    files::write_if_changed(path, text.as_bytes())
}
