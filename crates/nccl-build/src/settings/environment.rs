//! The variables that tools may see. All others are hidden, so that none can change the output unnoticed.

use std::ffi::{OsStr, OsString};

use super::{reader::Reader, table};
use crate::{hash, prelude::*};

/// These help a tool to start or to find its licence, or tell sccache's daemon of one compile. A `*` ends a prefix.
const HARMLESS: &str = "\
    PATH HOME USER LOGNAME TMPDIR XDG_* LD_LIBRARY_PATH NIX_LD NIX_LD_LIBRARY_PATH PYENV_* ASDF_* MISE_* \
    LM_LICENSE_FILE QEMU_LD_PREFIX SCCACHE_SERVER_* SCCACHE_CONF SCCACHE_DIR SCCACHE_RECACHE SCCACHE_NO_CACHE \
    SCCACHE_EXTRAFILES SCCACHE_C_CUSTOM_CACHE_BUSTER SCCACHE_IGNORE_SERVER_IO_ERROR";

/// These help a launcher to reach its cache, and may hold secrets.
const CREDENTIALS: &str = "\
    SCCACHE_* CCACHE_* DISTCC_* ICECC_* BUILDCACHE_* AWS_* AZURE_* GOOGLE_APPLICATION_CREDENTIALS ACTIONS_* \
    SSL_CERT_FILE SSL_CERT_DIR HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

/// The compilers and wrappers of conda, Nix, Cray and Spack need these, and they can change the output.
const KEYED: &str = "\
    GCC_EXEC_PREFIX COMPILER_PATH SOURCE_DATE_EPOCH CONDA_BUILD_SYSROOT NIX_CFLAGS_* NIX_CXXSTDLIB_* \
    NIX_LDFLAGS* NIX_CC* NIX_BINTOOLS* NIX_HARDENING_ENABLE* NIX_ENFORCE_* NIX_DONT_SET_RPATH* NIX_STORE \
    PE_* CRAY_* CRAYPE_* GCC_PATH GCC_PREFIX GCC_VERSION GNU_VERSION SPACK_CC SPACK_CXX SPACK_CC_* SPACK_CXX_* \
    SPACK_COMPILER_* SPACK_ENV_PATH SPACK_DEBUG_LOG_* SPACK_SHORT_SPEC SPACK_SYSTEM_DIRS SPACK_MANAGED_DIRS \
    SPACK_*_DIRS SPACK_*FLAGS SPACK_*_ARG SPACK_TARGET_ARGS* SPACK_DTAGS_*";

/// These have settings of their own, or would take the build out of our hands.
const NEVER_PASSED: &str = "\
    CXX CXXFLAGS CPPFLAGS LDFLAGS NVCC NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN NVCC_GENCODE ONLY_FUNCS \
    MAKEFLAGS MFLAGS GNUMAKEFLAGS MAKEFILES BUILDDIR";

#[derive(Default)]
pub(crate) struct ToolEnvironment {
    pub visible: BTreeMap<OsString, OsString>,
    /// The hash of each value that is in the key. A value itself may be a secret.
    pub keyed: BTreeMap<String, String>,
    /// The names in `NCCL_SRC_PASS_ENV` that are set.
    pub passed: Vec<String>,
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    }
}

fn matches_any(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| matches(pattern, name))
}

impl ToolEnvironment {
    /// The names of those that no compiler needs.
    pub fn credentials(&self) -> impl Iterator<Item = &OsString> {
        let is_secret = |name: &str| name.ends_with("_TOKEN") || !matches_any(HARMLESS, name);
        let unkeyed = self.visible.keys().filter(|name| !self.keyed.contains_key(&name.to_text()));
        unkeyed.filter(move |name| is_secret(&name.to_text()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.visible.get(OsStr::new(name))?.to_str()
    }
}

/// With spaces between.
fn parse_names(text: &str) -> Result<String> {
    let patterns = text.replace([',', ':', ';'], " ").words();
    for pattern in &patterns {
        if let Some(name) = NEVER_PASSED.split(' ').find(|name| matches(pattern, name)) {
            bail!("it names {name}, which nccl-src sets or reads itself"; fix: "take it out of the list");
        }
        bail_if!(!pattern.has_only("_*"), "`{pattern}` is not a variable's name";
            fix: "list names alone, separated by commas, and set the variables as usual");
    }
    Ok(patterns.join(" "))
}

pub(super) fn read(reader: &mut Reader<'_>) -> ToolEnvironment {
    let listed = reader.parsed("options", table::PASS_ENV, parse_names).unwrap_or_default();
    let patterns = KEYED.split(' ').chain(listed.split_whitespace());
    patterns.filter(|pattern| !pattern.contains('*')).for_each(|name| _ = reader.watch(name));
    let mut environment = ToolEnvironment::default();
    for (name, value) in reader.variables {
        let text = name.to_text();
        if matches_any(KEYED, &text) || matches_any(&listed, &text) {
            reader.watch(&text);
            environment.keyed.insert(text.clone(), hash::sha256(value.as_encoded_bytes()));
            environment.passed.extend(matches_any(&listed, &text).then_some(text));
        } else if !matches_any(HARMLESS, &text) && !matches_any(CREDENTIALS, &text) {
            continue;
        }
        environment.visible.insert(name.clone(), value.clone());
    }
    environment
}
