//! What nearly every module needs. Nothing in it does I/O.

pub(crate) use std::collections::{BTreeMap, BTreeSet};
pub(crate) use std::{fmt, path::Path, path::PathBuf};

pub(crate) use crate::error::{
    Error, ErrorKind, IoResultExt, OrWhy, Result, bail, bail_if, decline_if, error,
};
pub(crate) use crate::text::{StrExt, ToText, join, unique};
