//! A compilation database for editors, which names the user's own files and none in the work tree.

use serde_json::{Value, json};

use crate::compile::graph::{Role, Step, relative};
use crate::{compile::workspace::Commands, files, prelude::*};

/// A cached build serves any copy of its source, and any prefix.
const SOURCE: &str = "@SOURCE@";
const PREFIX: &str = "@PREFIX@";

/// Where the user finds a file or folder that a compiler used. `None` for the tree's own.
fn users_path(path: &Path, root: &Path) -> Option<String> {
    let below = |top: &str, name: &str| Some(Path::new(name).join(path.strip_prefix(root.join(top)).ok()?));
    let real = || Some(path.canonicalize().unwrap_or(path.to_owned())).filter(|real| !real.starts_with(root));
    let found = below("source", SOURCE).or(below("build/include", "@PREFIX@/include")).or_else(real)?;
    Some(found.to_text().trim_end_matches('/').to_owned())
}

/// The flags that decide how a file is parsed.
fn flags_of(step: &Step, commands @ Commands { root, .. }: &Commands<'_>) -> Vec<String> {
    let (is_nvcc, source) = (step.role == Role::Device, relative(step.source_path(), &step.folder));
    let mut flags = Vec::from_iter(is_nvcc.then(|| "-xcuda".into()));
    let mut words = commands.of(step).into_iter().skip(1);
    while let Some(word) = words.next() {
        if let Some(option) = ["-isystem", "-I"].into_iter().find(|option| word.starts_with(option)) {
            let attached = word[option.len()..].trim_start_matches('=');
            let folder = if attached.is_empty() { words.next().unwrap_or_default() } else { attached.into() };
            let folder = users_path(&files::normalise(&root.join(&step.folder).join(folder)), root);
            flags.extend(folder.map(|folder| format!("{option}{folder}")));
        } else if word == "-o" {
            words.next();
        } else if is_nvcc {
            flags.extend(word.starts_with_any(&["-D", "-U", "-std"]).then_some(word));
        } else if word != source && word != "-c" && !word.contains("-prefix-map=") {
            flags.push(word);
        }
    }
    flags
}

pub(super) fn with_placeholders(steps: &[Step], commands: &Commands<'_>) -> String {
    let (root, cxx) = (&commands.root, commands.tools.cxx.path.to_text());
    let entry = |step: &Step| {
        let file = users_path(&root.join(step.source()?), root).filter(|file| file.starts_with(SOURCE))?;
        let words = [vec![cxx.clone()], flags_of(step, commands), vec!["-c".into(), file.clone()]];
        Some((file.clone(), json!({ "directory": SOURCE, "file": file, "arguments": words.concat() })))
    };
    // Of two steps for one file, the first counts.
    let entries = BTreeMap::from_iter(steps.iter().rev().filter_map(entry));
    format!("{:#}\n", Value::from_iter(entries.into_values()))
}

pub(crate) fn write(with_placeholders: &str, source: &Path, prefix: &Path, path: &Path) -> Result<()> {
    let mut text = with_placeholders.to_owned();
    for (placeholder, folder) in [(SOURCE, source), (PREFIX, prefix)] {
        bail_if!(folder.to_str().is_none(), "a compilation database cannot name {}", folder.display();
            fix: "use a folder whose path is UTF-8");
        let quoted = json!(files::normalise(folder).to_text()).to_string();
        text = text.replace(placeholder, &quoted[1..quoted.len() - 1]);
    }
    files::write_if_changed(path, text)
}
