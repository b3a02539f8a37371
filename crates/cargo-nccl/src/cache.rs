//! `cache`: lists and prunes.

use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};
use nccl_build::{
    Build, Error,
    internal::{self, CacheItem, Result},
};
use serde_json::json;

use crate::{
    args::{CacheAction, CacheArgs, set},
    output::Output,
    project,
};

fn row(item: &CacheItem) -> String {
    let idle = HumanDuration(Duration::from_secs(item.idle_seconds));
    let size = HumanBytes(item.bytes).to_string();
    format!("{:<8} {:.12} {size:>11}  {}, used {idle} ago", item.kind, item.name, item.description)
}

pub fn run(args: &CacheArgs, output: &Output) -> Result<()> {
    let cache = set(project::configured()?, Build::cache, args.cache.as_ref()).open_cache();
    let cache = cache.ok_or_else(|| Error::new("the cache is off", "name its folder with --cache"))?;
    let (verb, items) = match &args.action {
        None | Some(CacheAction::List) => ("Found", cache.items()),
        Some(CacheAction::Prune { max_size, all }) => {
            ("Removed", cache.prune(internal::parse_size(max_size)?, !all)?)
        }
    };
    let bytes = items.iter().map(|item| item.bytes).sum();
    let json =
        json!({ "format": 1, "folder": cache.root().to_string_lossy(), "bytes": bytes, "items": items });
    output.result(json, items.iter().map(row).collect::<Vec<_>>().join("\n"))?;
    output.status(
        verb,
        format!("{} item(s), {}, in {}", items.len(), HumanBytes(bytes), cache.root().display()),
    );
    Ok(())
}
