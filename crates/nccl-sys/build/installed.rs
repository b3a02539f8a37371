//! Finds an NCCL that is already on the machine.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, out_dir, variable, version::Version};

/// Folders that may hold one NCCL.
struct Place {
    origin: String,
    includes: Vec<PathBuf>,
    libs: Vec<PathBuf>,
}

struct Found {
    include: PathBuf,
    library: PathBuf,
    version: Version,
}

fn cpu() -> String {
    env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default()
}

fn is_cross() -> bool {
    env::var("HOST") != env::var("TARGET")
}

impl Place {
    fn prefix(origin: &str, root: &Path) -> Self {
        let cuda = format!("targets/{}-linux", if cpu() == "aarch64" { "sbsa".into() } else { cpu() });
        let libs = [format!("lib/{}-linux-gnu", cpu()), "lib".into(), "lib64".into(), format!("{cuda}/lib")];
        Self {
            origin: format!("{origin} ({})", root.display()),
            includes: vec![root.join("include"), root.join(format!("{cuda}/include"))],
            libs: libs.iter().map(|lib| root.join(lib)).collect(),
        }
    }

    fn look(&self, names: &[&str]) -> std::result::Result<Found, String> {
        let include =
            self.includes.iter().find(|folder| folder.join("nccl.h").is_file()).ok_or("no nccl.h")?;
        let mut libraries = self.libs.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let library = libraries.find(|path| path.is_file()).ok_or(format!("no {}", names[0]))?;
        let header = include.join("nccl.h");
        let unreadable = |path: &Path| format!("{} shows no NCCL version", path.display());
        let version = Version::of_header(&header).ok_or_else(|| unreadable(&header))?;
        let of_library = Version::of_library(&library).ok_or_else(|| unreadable(&library))?;
        if version != of_library {
            return Err(format!(
                "{} is {version}, but {} is {of_library}",
                header.display(),
                library.display()
            ));
        }
        Ok(Found { include: include.clone(), library, version })
    }
}

/// The place that the user named. No other is tried then.
fn named_place() -> Option<Place> {
    // Cargo runs this in the crate's folder, but users mean the one they are in.
    let path = |name| {
        let path = PathBuf::from(variable(name)?);
        Some(if path.is_absolute() {
            path
        } else {
            Path::new(&variable("PWD").unwrap_or_default()).join(path)
        })
    };
    let (include, lib) = (path("NCCL_INCLUDE_PATH"), path("NCCL_LIB_PATH"));
    let root =
        ["NCCL_HOME", "NCCL_ROOT"].into_iter().find_map(|name| Some(Place::prefix(name, &path(name)?)));
    let Some(either) = include.as_ref().or(lib.as_ref()) else { return root };
    let mut place = root.unwrap_or_else(|| Place::prefix("", either.parent().unwrap_or(either)));
    place.includes = include.map_or(place.includes, |include| vec![include]);
    place.libs = lib.map_or(place.libs, |lib| vec![lib]);
    place.origin = format!(
        "NCCL_INCLUDE_PATH and NCCL_LIB_PATH ({}, {})",
        place.includes[0].display(),
        place.libs[0].display()
    );
    Some(place)
}

fn python_sites() -> Vec<PathBuf> {
    let active = variable("VIRTUAL_ENV").map(|root| Path::new(&root).join("bin/python"));
    let mut python = Command::new(active.unwrap_or("python3".into()));
    let output = python.args(["-c", "import sys; print(*filter(None, sys.path), sep='\\n')"]).output();
    let listed =
        output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    listed
        .lines()
        .map(PathBuf::from)
        .filter(|site| site.ends_with("site-packages") || site.join("nvidia").is_dir())
        .collect()
}

fn usual_places(tried: &mut Vec<String>) -> Vec<Place> {
    let mut places = Vec::new();
    let mut pkg_config = pkg_config::Config::new();
    match pkg_config.cargo_metadata(false).env_metadata(true).print_system_libs(true).probe("nccl") {
        Ok(found) => places.push(Place {
            origin: "pkg-config".into(),
            includes: found.include_paths,
            libs: found.link_paths,
        }),
        Err(_) => tried.push("pkg-config: no nccl.pc".into()),
    }
    if is_cross() {
        let mut place = Place::prefix("the system", Path::new("/usr"));
        place.libs.truncate(1);
        places.push(place);
        return places;
    }
    match variable("CONDA_PREFIX") {
        Some(root) => places.push(Place::prefix("conda", Path::new(&root))),
        None => tried.push("conda: CONDA_PREFIX is not set".into()),
    }
    places.extend(
        python_sites().iter().map(|site| Place::prefix("NVIDIA's pip wheel", &site.join("nvidia/nccl"))),
    );
    let cuda = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable).map(PathBuf::from);
    let system = cuda.chain(["/usr/local", "/usr", "/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    places.extend(system.map(|root| Place::prefix("the system", &root)));
    places
}

fn find(names: &[&str]) -> Result<Found> {
    let mut tried = Vec::new();
    let places = named_place().map_or_else(
        || {
            tried.push("NCCL_INCLUDE_PATH, NCCL_LIB_PATH, NCCL_HOME, NCCL_ROOT: not set".into());
            usual_places(&mut tried)
        },
        |place| vec![place],
    );
    for place in places {
        match place.look(names) {
            Ok(found) => return Ok(found),
            Err(why) => tried.push(format!("{}: {why}", place.origin)),
        }
    }
    Err(format!(
        "no usable NCCL was found. Looked in:\n  {}\nfix: turn on nccl-sys's `nccl-src` feature to build it, \
         or set NCCL_HOME to a folder with include/nccl.h and lib/{} of one version",
        tried.join("\n  "),
        names[0]
    )
    .into())
}

/// Links `file` into OUT_DIR. That gives pip's library the name that the linker wants, lets
/// `cargo run` find it, and keeps a system folder off the search path of other libraries.
fn expose(file: &Path, name: &str) -> Result<()> {
    let link = out_dir().join("lib").join(name);
    fs::create_dir_all(out_dir().join("lib"))?;
    #[cfg(unix)]
    std::os::unix::fs::symlink(file, link)?;
    #[cfg(not(unix))]
    fs::copy(file, link)?;
    Ok(())
}

fn static_cuda_runtime(lib: &Path) -> Result<PathBuf> {
    let named =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).map(PathBuf::from);
    let roots = named.chain(["/usr/local/cuda", "/opt/cuda", "/usr"].map(PathBuf::from));
    let folders = [lib.join("nccl-src"), lib.to_owned()]
        .into_iter()
        .chain(roots.flat_map(|root| Place::prefix("", &root).libs));
    let found = folders.map(|folder| folder.join("libcudart_static.a")).find(|path| path.is_file());
    Ok(found.ok_or(
        "static NCCL needs libcudart_static.a, which was not found\nfix: set CUDA_HOME to a CUDA toolkit",
    )?)
}

fn text(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '\r'])).map(str::to_owned);
    Ok(text.ok_or(format!("Cargo cannot be told the path {path:?}\nfix: move it to another folder"))?)
}

fn library_names(statically: bool) -> &'static [&'static str] {
    if statically { &["libnccl_static.a"] } else { &["libnccl.so", "libnccl.so.2"] }
}

/// The keys that name a CUDA toolkit, as far as one is found.
fn cuda_metadata() -> Vec<(&'static str, PathBuf)> {
    let named =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).map(PathBuf::from);
    let roots = named.chain(["/usr/local/cuda", "/opt/cuda", "/usr"].map(PathBuf::from));
    let keys = |root: PathBuf| {
        let place = Place::prefix("", &root);
        let include = place.includes.into_iter().find(|folder| folder.join("cuda_runtime.h").is_file())?;
        let lib = place.libs.into_iter().find(|folder| folder.join("libcudart_static.a").is_file());
        let nvcc = Some(root.join("bin/nvcc")).filter(|nvcc| nvcc.is_file());
        let found = [("cuda_include", Some(include)), ("cuda_lib", lib), ("nvcc", nvcc)];
        Some(found.into_iter().filter_map(|(key, path)| Some((key, path?))).collect())
    };
    roots.into_iter().find_map(keys).unwrap_or_default()
}

fn metadata(found: &Found, statically: bool, libraries: &[&str]) -> Result<Vec<(String, String)>> {
    let Found { include, library, version } = found;
    let mut metadata = vec![
        ("root", text(include.parent().unwrap_or(include))?),
        ("include", text(include)?),
        ("lib", text(library.parent().unwrap_or(library))?),
        ("version", version.to_string()),
        ("version_code", version.code().to_string()),
        ("link_kind", if statically { "static" } else { "dylib" }.to_owned()),
        ("link_libs", libraries.join(" ")),
    ];
    for (key, path) in cuda_metadata() {
        metadata.push((key, text(&path)?));
    }
    Ok(metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

/// Every key that a dependent's build script may read: from an installed NCCL if there is one.
pub fn describe_without_linking(statically: bool, library: &str) -> Vec<(String, String)> {
    let stand_in =
        |_| Found { include: out_dir(), library: out_dir().join(library), version: Version::OF_BINDINGS };
    let found = find(library_names(statically)).unwrap_or_else(stand_in);
    let mut metadata = metadata(&found, statically, &[library]).unwrap_or_default();
    let folder = out_dir().display().to_string();
    let paths = ["cuda_include", "cuda_lib", "nvcc"].map(|key| (key, &*folder));
    for (key, value) in paths.into_iter().chain([("archs", ""), ("kernels", ""), ("headers_only", "1")]) {
        if metadata.iter().all(|(known, _)| known != key) {
            metadata.push((key.to_owned(), value.to_owned()));
        }
    }
    metadata
}

/// Prints the lines that link it, and returns its metadata.
pub fn find_and_link(statically: bool) -> Result<Vec<(String, String)>> {
    let found = find(library_names(statically))?;
    let Found { include, library, .. } = &found;
    let lib = library.parent().unwrap_or(library);
    println!("cargo:rerun-if-changed={}", text(&include.join("nccl.h"))?);
    println!("cargo:rerun-if-changed={}", text(library)?);

    // Links from an earlier run may lead to another NCCL.
    let _ = fs::remove_dir_all(out_dir().join("lib"));
    let libraries: &[&str] = if statically {
        expose(library, "libnccl_static.a")?;
        expose(&static_cuda_runtime(lib)?, "libcudart_static.a")?;
        &["static:-bundle=nccl_static", "static:-bundle=cudart_static", "stdc++", "m", "pthread", "rt", "dl"]
    } else {
        expose(library, "libnccl.so")?;
        expose(library, "libnccl.so.2")?;
        let loader_path =
            Vec::from_iter(env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()));
        if let Some(marker) = crate::loader::show(
            &out_dir().join("lib/libnccl.so.2"),
            &out_dir(),
            &env::var("TARGET")?,
            &loader_path,
        )? {
            println!("cargo:rerun-if-changed={}", text(&marker)?);
        }
        &["dylib=nccl"]
    };
    println!("cargo:rustc-link-search=native={}", text(&out_dir().join("lib"))?);
    libraries.iter().for_each(|library| println!("cargo:rustc-link-lib={library}"));
    metadata(&found, statically, libraries)
}
