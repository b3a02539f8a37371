//! Turns a step into the command that runs: the build files' flags, then ours, then the user's.

use std::path::{Path, PathBuf};

use crate::compile::graph::{Kind, Role, Step, Tool, Word, relative, texts};
use crate::{compile::prepare::NOTE_SOURCE, files, hash, model::Flags, platform::linker};

pub(crate) struct Commands {
    pub root: PathBuf,
    pub nvcc: PathBuf,
    pub cxx: PathBuf,
    /// That of the library's host code.
    pub host_cxx: PathBuf,
    pub clang: PathBuf,
    pub flags: Flags,
    pub is_gcc: bool,
    pub has_debug_info: bool,
    /// The user's folder, which debug info names in place of our copy.
    pub debug_source: Option<PathBuf>,
    /// What it names for any other source, and for generated files.
    pub debug_source_dir: String,
    /// This nvcc has no `--frandom-seed`.
    pub needs_anchor: bool,
    /// nvcc cannot parse the C++ library of GCC 14 and later as C++11, which older releases ask for.
    pub needs_cxx14: bool,
}

/// What clang needs beyond NVIDIA's flags.
fn clang_flags(folder: &str) -> Vec<String> {
    let builtin = relative("builtin/bitcode", folder);
    let flags = format!(
        "-fuse-cuid=none -Wno-unknown-cuda-version -I{builtin}/empty -include {builtin}/prelude.h \
         -DNCCL_OS_LINUX -D_NV_RSQRT_SPECIFIER="
    );
    flags.split(' ').map(str::to_owned).collect()
}

impl Commands {
    fn program<'a>(&'a self, tool: &'a Tool) -> &'a Path {
        match tool {
            Tool::Cxx => &self.cxx,
            Tool::Mingw => &self.host_cxx,
            Tool::Nvcc => &self.nvcc,
            Tool::Clang => &self.clang,
            Tool::Other(program) => Path::new(program),
        }
    }

    fn for_host(&self, step: &Step, words: &mut Vec<String>) {
        let flags = &self.flags;
        words.retain(|word| self.has_debug_info || word != "-g");
        words.extend_from_slice(&flags.cxx);
        if self.has_debug_info {
            let fork = self.debug_source.as_deref().map(Path::display);
            let source = fork.map_or(self.debug_source_dir.clone(), |path| path.to_string());
            let top = &step.top;
            let absolute = self.root.join(top).components().as_path().display().to_string();
            for top in [absolute, relative(top, &step.folder)] {
                words.push(format!("-fdebug-prefix-map={top}/source={source}"));
                words.push(format!("-fdebug-prefix-map={top}/build={}/build", self.debug_source_dir));
            }
        }
        if step.kind != Kind::Link {
            return words.extend_from_slice(&flags.user_cxx);
        }
        // A stock build has it too, or one with patches could pass for NVIDIA's library.
        if step.role == Role::Library {
            words.push(relative(NOTE_SOURCE, &step.folder));
        }
        words.push(linker::BUILD_ID.into());
        words.extend([&flags.link[..], &flags.user_cxx, &flags.user_link].concat());
        // A sanitizer's runtime is linked into the program, and so is undefined in a library.
        if words.iter().any(|word| word.starts_with("-fsanitize=")) {
            words.retain(|word| word != linker::NO_UNDEFINED);
        }
    }

    /// By itself, nvcc puts the source's absolute path and a random number into the names of symbols.
    fn fixed_names(&self, step: &Step) -> Vec<String> {
        let identity =
            format!("{} {}", step.source().unwrap_or_default(), files::name_of(Path::new(&step.output)));
        let seed = u32::from_str_radix(&hash::sha256(identity.as_bytes())[..7], 16).expect("it is hex");
        let mut flags = vec![format!("-Xcudafe=--orig_src_path_name=unit_{seed}.cu")];
        if self.needs_anchor {
            let anchor = relative("builtin/compilers/anchor.h", &step.folder);
            flags.extend(["-include".into(), anchor, format!("-DNCCL_SRC_ANCHOR=ncclUnit{seed}")]);
        } else {
            flags.push(format!("--frandom-seed={seed}"));
        }
        flags
    }

    /// Adds what the build files lack for a result that is the same each time, and that links everywhere.
    pub fn adjust(&self, step: &mut Step) {
        let added = match (step.kind, &step.tool) {
            (Kind::Compile, Tool::Nvcc) => self.fixed_names(step),
            // The Makefile names some libraries before the objects, where a linker may drop them as unused.
            (Kind::Link, _) => {
                let before_objects = step.words.iter().take_while(|word| !matches!(word, Word::Input(_)));
                let flags = before_objects
                    .filter_map(|word| if let Word::Text(flag) = word { Some(flag) } else { None });
                flags.filter(|flag| flag.starts_with("-l")).cloned().collect()
            }
            _ => Vec::new(),
        };
        step.words.extend(texts(added));
    }

    fn for_nvcc(&self, step: &Step, words: &mut Vec<String>) {
        let flags = &self.flags;
        if let Some(compiler) = words.iter_mut().skip_while(|word| *word != "-ccbin").nth(1) {
            *compiler = self.cxx.display().to_string();
        }
        let too_old = words.iter_mut().filter(|word| self.needs_cxx14 && *word == "-std=c++11");
        too_old.for_each(|standard| *standard = "-std=c++14".into());
        match step.kind {
            Kind::Compile => words.extend_from_slice(&flags.nvcc),
            Kind::DeviceLink if !flags.device_link.is_empty() => {
                words.extend_from_slice(&flags.device_link);
                words.push(format!("-I{}", relative("cuda/include", &step.folder)));
            }
            _ => {}
        }
        words.splice(..0, flags.user_nvcc_prepend.clone());
        words.extend_from_slice(&flags.user_nvcc_append);
    }

    /// The program and its arguments.
    pub fn of(&self, step: &Step) -> Vec<String> {
        let word = |word: &Word| match word {
            Word::Text(text) => text.clone(),
            // nvcc would first wrap each cubin in an object, which takes longer than the link.
            Word::Input(path) if path.ends_with(".cubin") => {
                format!("-Xnvlink={}", relative(path, &step.folder))
            }
            Word::Input(path) => relative(path, &step.folder),
            Word::Output => relative(&step.output, &step.folder),
        };
        let mut words: Vec<_> = step.words.iter().map(word).collect();
        // Tracking serves only g++'s errors. If a pass's step fails, those of the original steps are shown.
        if self.is_gcc && step.made_by.is_some() && step.kind <= Kind::Compile {
            let route = if step.tool == Tool::Nvcc { "-Xcompiler=" } else { "" };
            words.push(format!("{route}-ftrack-macro-expansion=0"));
        }
        match step.tool {
            Tool::Nvcc => self.for_nvcc(step, &mut words),
            Tool::Cxx | Tool::Mingw if step.kind != Kind::Other || step.flags().any(|flag| flag == "-c") => {
                self.for_host(step, &mut words);
            }
            Tool::Clang => _ = words.splice(..0, clang_flags(&step.folder)),
            _ => {}
        }
        words.insert(0, self.program(&step.tool).display().to_string());
        words
    }
}
