//! The variables that tools may see. All others are hidden, so that none can change the output unnoticed.

use std::{collections::BTreeMap, ffi::OsString};

use super::{reader::Reader, table};
use crate::{error::Error, hash};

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

fn is_among(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| matches(pattern, name))
}

impl ToolEnvironment {
    /// The names of those that no compiler needs.
    pub fn credentials(&self) -> impl Iterator<Item = &OsString> {
        self.visible.keys().filter(|name| {
            let name = name.to_string_lossy();
            !self.keyed.contains_key(&*name) && (name.ends_with("_TOKEN") || !is_among(HARMLESS, &name))
        })
    }
}

pub(super) fn read(reader: &mut Reader<'_>) -> ToolEnvironment {
    let listed = reader.text(table::PASS_ENV).unwrap_or_default();
    let listed: Vec<_> =
        listed.split([' ', ',', ':', ';', '\n', '\r', '\t']).filter(|name| !name.is_empty()).collect();
    for pattern in &listed {
        let is_name = pattern.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_*".contains(&byte));
        let taken = NEVER_PASSED.split(' ').find(|name| matches(pattern, name));
        let refusal = match taken {
            Some(name) => Err(Error::new(
                format!("NCCL_SRC_PASS_ENV names {name}, which nccl-src sets or reads itself"),
                "take it out of the list",
            )),
            None if !is_name => Err(Error::new(
                format!("NCCL_SRC_PASS_ENV has `{pattern}`, which is not a variable's name"),
                "list names alone, separated by commas, and set the variables as usual",
            )),
            None => Ok(()),
        };
        reader.checked("options", refusal);
    }
    let keyed: Vec<_> = KEYED.split(' ').chain(listed.iter().copied()).collect();
    keyed.iter().filter(|pattern| !pattern.contains('*')).for_each(|name| _ = reader.watch(name));

    let mut environment = ToolEnvironment::default();
    for (name, value) in reader.variables {
        let text = name.to_string_lossy();
        if keyed.iter().any(|pattern| matches(pattern, &text)) {
            reader.watch(&text);
            environment.keyed.insert(text.to_string(), hash::sha256(value.as_encoded_bytes()));
            environment
                .passed
                .extend(listed.iter().any(|pattern| matches(pattern, &text)).then(|| text.to_string()));
        } else if !is_among(HARMLESS, &text) && !is_among(CREDENTIALS, &text) {
            continue;
        }
        environment.visible.insert(name.clone(), value.clone());
    }
    environment
}
