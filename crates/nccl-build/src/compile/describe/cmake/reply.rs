//! Reads the reply of CMake's File API.

use serde_json::Value;

use crate::{files, prelude::*};

const FOLDER: &str = ".cmake/api/v1";

const QUERIES: [&str; 3] = ["codemodel-v2", "cache-v2", "cmakeFiles-v1"];

#[derive(Clone)]
pub(super) struct Source {
    /// All paths are absolute.
    pub path: String,
    /// Empty for a file that is not compiled.
    pub language: String,
    pub macros: Vec<String>,
    /// Each with `-I` or `-isystem`.
    pub includes: Vec<String>,
    pub flags: Vec<String>,
    pub is_generated: bool,
    /// The name and the source folder of its target.
    pub target: (String, String),
}

pub(super) struct Target {
    pub id: String,
    pub name: String,
    /// Such as `SHARED_LIBRARY` or `UTILITY`.
    pub kind: String,
    pub source_dir: String,
    /// Relative paths in `link` start here. Ninja runs every command in the top folder.
    pub build_dir: String,
    pub artifacts: Vec<String>,
    pub dependencies: Vec<String>,
    pub sources: Vec<Source>,
    /// What comes before the objects and after them, for the linker or the archiver.
    pub link: [Vec<String>; 2],
}

pub(super) struct Reply {
    pub targets: Vec<Target>,
    pub archiver: String,
    /// The files outside the tree that CMake read, other than its own.
    pub build_files: Vec<PathBuf>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A fragment is shell text, with each `$` doubled for the build tool. `doubled` is how such a one is written.
fn words<'a>(fragments: impl Iterator<Item = &'a Value>, doubled: &str) -> Vec<String> {
    let for_the_shell =
        |part: &Value| text(&part["fragment"]).replace(doubled, &doubled[..doubled.len() - 1]);
    fragments.flat_map(|part| shlex::split(&for_the_shell(part)).unwrap_or_default()).collect()
}

fn target(json: &Value, source_dir: &Path, build_dir: &Path, is_ninja: bool) -> Target {
    let path = |top: &Path, path: &Value| files::normalise(&top.join(text(path))).to_text();
    let (name, own_dir) = (text(&json["name"]), path(source_dir, &json["paths"]["source"]));
    let option = |folder: &Value| if folder["isSystem"] == true { "-isystem" } else { "-I" }.to_owned();
    let include = |folder: &Value| option(folder) + &path(source_dir, &folder["path"]);
    let source = |source: &Value| {
        let group = &json["compileGroups"][source["compileGroupIndex"].as_u64().unwrap_or(u64::MAX) as usize];
        Source {
            path: path(source_dir, &source["path"]),
            language: text(&group["language"]),
            macros: items(&group["defines"]).map(|each| text(&each["define"])).collect(),
            includes: items(&group["includes"]).map(include).collect(),
            flags: words(items(&group["compileCommandFragments"]), "$$"),
            is_generated: source["isGenerated"] == true,
            target: (name.clone(), own_dir.clone()),
        }
    };
    // For a shared library, CMake's reply lacks the C++ compiler's own flags, which come first for each source.
    let mut groups = items(&json["compileGroups"]).filter(|_| json["type"] == "SHARED_LIBRARY");
    let cxx = groups.find(|group| group["language"] == "CXX");
    let own = words(cxx.into_iter().map(|group| &group["compileCommandFragments"][0]), "$$");
    // Make runs the link from a script, in which only the rpath has it doubled.
    let doubled = if is_ninja { "$$" } else { r"\$$" };
    let parts = || ["link", "archive"].into_iter().flat_map(|tool| items(&json[tool]["commandFragments"]));
    let linker_words = |first| words(parts().filter(|part| (part["role"] == "flags") == first), doubled);
    Target {
        id: text(&json["id"]),
        kind: text(&json["type"]),
        build_dir: path(build_dir, if is_ninja { &Value::Null } else { &json["paths"]["build"] }),
        artifacts: items(&json["artifacts"]).map(|each| path(build_dir, &each["path"])).collect(),
        dependencies: items(&json["dependencies"]).map(|each| text(&each["id"])).collect(),
        sources: items(&json["sources"]).map(source).collect(),
        link: [[own, linker_words(true)].concat(), linker_words(false)],
        name,
        source_dir: own_dir,
    }
}

impl Reply {
    /// CMake answers when it next configures this folder.
    pub fn ask(build_dir: &Path) -> Result<()> {
        QUERIES.iter().try_for_each(|kind| files::write(&build_dir.join(FOLDER).join("query").join(kind), ""))
    }

    pub fn read(source_dir: &Path, build_dir: &Path) -> Result<Self> {
        let folder = build_dir.join(FOLDER).join("reply");
        let unreadable = |why| error!("CMake's reply cannot be read: {why}"; fix: "use another CMake");
        let read = |path: PathBuf| serde_json::from_slice::<Value>(&files::read(&path)?).map_err(unreadable);
        let follow = |reference: &Value| read(folder.join(text(&reference["jsonFile"])));
        let index =
            files::children(&folder).into_iter().rfind(|path| files::name_of(path).starts_with("index-"));
        let index = &read(index.unwrap_or(folder.join("index.json")))?["reply"];
        let [model, cache, read] = QUERIES.map(|kind| follow(&index[kind]));
        let (model, cache, read) = (model?, cache?, read?);
        let entry = |name| items(&cache["entries"]).find(|entry| entry["name"] == name);
        let value = |name| entry(name).map_or(&Value::Null, |entry| &entry["value"]);
        let target = |json| target(&json, source_dir, build_dir, value("CMAKE_GENERATOR") == "Ninja");
        let targets = items(&model["configurations"][0]["targets"]).map(|each| follow(each).map(target));
        let outside =
            items(&read["inputs"]).filter(|file| file["isExternal"] == true && file["isCMake"] != true);
        let build_files = outside.map(|file| text(&file["path"]).into()).collect();
        Ok(Self { targets: targets.collect::<Result<_>>()?, archiver: text(value("CMAKE_AR")), build_files })
    }
}
