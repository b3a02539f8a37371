//! `cache`: lists and prunes.

use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};
use nccl_build::{
    Build, Error,
    internal::{self, CacheItem, Manifest, Result},
};
use serde_json::{Value, json};

use crate::{
    args::{CacheAction, CacheArgs, set},
    output::Output,
    project,
};

fn description(item: &CacheItem) -> String {
    match item.kind {
        "builds" => {
            Manifest::read(&item.path).map_or("unfinished".into(), |manifest| manifest.plan.summary())
        }
        "work" => "objects that later builds reuse".into(),
        _ => "downloaded archive".into(),
    }
}

/// Its line, and its JSON.
fn row(item: &CacheItem) -> (String, Value) {
    let idle = HumanDuration(Duration::from_secs(item.idle_seconds));
    let size = HumanBytes(item.bytes).to_string();
    let (kind, name, description) = (item.kind, internal::name_of(&item.path), description(item));
    let json = json!({ "kind": kind, "name": name, "description": description, "bytes": item.bytes, "idle_seconds": item.idle_seconds });
    (format!("{kind:<8} {name:.12} {size:>11}  {description}, used {idle} ago"), json)
}

pub fn run(args: &CacheArgs, output: &Output) -> Result<()> {
    let cache = set(project::configured()?, Build::cache, args.cache.as_ref()).open_cache();
    let cache = cache.ok_or_else(|| Error::new("the cache is off", "name its folder with --cache"))?;
    // A build can be described only while it is there.
    let (mut verb, mut items) =
        ("Found", Vec::from_iter(cache.items().into_iter().map(|item| (row(&item), item))));
    if let Some(CacheAction::Prune { max_size, all }) = &args.action {
        let removed = cache.prune(internal::parse_size(max_size)?, !all)?;
        items.retain(|(_, item)| removed.iter().any(|other| other.path == item.path));
        verb = "Removed";
    }
    let bytes = items.iter().map(|(_, item)| item.bytes).sum();
    let (lines, items): (Vec<_>, Vec<_>) = items.into_iter().map(|(row, _)| row).unzip();
    let json =
        json!({ "format": 1, "folder": cache.root().to_string_lossy(), "bytes": bytes, "items": items });
    output.result(json, lines.join("\n"))?;
    output.status(
        verb,
        format!("{} item(s), {}, in {}", items.len(), HumanBytes(bytes), cache.root().display()),
    );
    Ok(())
}
